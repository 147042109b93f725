#!/usr/bin/env bash
# Measures runner-gate beside its peers, and prints the figures as Markdown. Linux only.
#
#   scripts/bench.sh [injection] [api-server] [native] [large-cluster] [large-review] [costly-pods] [scan] [status]
#     [check] [explain] [report] [endurance]
#
# With no section named it runs them all. The benchmark installs its tools through scripts/tool.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/rust.sh

# Linked statically, as in the image. Naming the target keeps that away from build scripts and macros.
RUSTFLAGS="-C target-feature=+crt-static" \
  exec cargo bench --locked --bench peers --target "$(rustc --print host-tuple)" -- "$@"
