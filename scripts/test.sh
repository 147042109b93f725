#!/usr/bin/env bash
# Runs every test, installing what they need. Arguments go to `cargo test`.
# KUBERNETES_VERSION=1.30.3 picks another control plane.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/rust.sh

for tool in etcd kubectl kube-apiserver kube-controller-manager kube-scheduler helm; do
  scripts/tool.sh "$tool" >/dev/null
done
scripts/released.sh >/dev/null
"$(scripts/tool.sh kube-apiserver)" --version
# A cluster test runs a whole control plane, and more than a few at once only starve each other.
cores=$(nproc)
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$((cores < 4 ? cores : 4))}
exec cargo test --locked --no-fail-fast "$@"
