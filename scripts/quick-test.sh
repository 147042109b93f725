#!/usr/bin/env bash
# Runs the tests that answer in seconds: no cluster, no process and no seeded samples. An argument picks tests by name.
# CASE="a plain pod" scripts/quick-test.sh named_case    runs the cases with that in their name.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/rust.sh

exec cargo test --locked --test engine -- --skip properties "$@"
