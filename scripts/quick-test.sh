#!/usr/bin/env bash
# Runs the tests that need no cluster and start no process. Arguments go to `cargo test`.
# CASE="a plain pod" scripts/quick-test.sh named_case    runs the cases with that in their name.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/rust.sh

exec cargo test --locked --lib --test engine "$@"
