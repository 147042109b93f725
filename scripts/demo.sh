#!/usr/bin/env bash
# Shows runner-gate on a real control plane on loopback. With --keep, the cluster stays up until Enter.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/rust.sh

cargo build --locked --bin runner-gate --example demo
exec cargo run --locked --quiet --example demo -- "$@"
