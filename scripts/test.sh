#!/usr/bin/env bash
# Runs the tests, installing what they need. Arguments go to `cargo test`: `-- --ignored` runs the slow ones.
# KUBERNETES_VERSION=1.30.3 picks another control plane.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/rust.sh

# The tools arrive while the tests compile.
for tool in etcd kubectl kube-apiserver kube-controller-manager kube-scheduler helm; do
  scripts/tool.sh "$tool" >/dev/null
done &
cargo test --locked --no-run "$@"
wait "$!"
"$(scripts/tool.sh kube-apiserver)" --version
# A cluster test waits most of its time. Many more at once would starve each other.
cores=$(nproc)
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$((cores < 3 ? cores * 3 : 6))}
# The control planes' programs then spend less of their time collecting garbage, and looking for work.
export GOGC=${GOGC:-300} GOMAXPROCS=${GOMAXPROCS:-$(((cores + 1) / 2))}
exec cargo test --locked --no-fail-fast "$@"
