#!/usr/bin/env bash
# Prints the version in Cargo.toml, which the chart, the image and a release's tag must all carry.
set -euo pipefail
awk -F'"' '/^version = / { print $2; exit }' "$(dirname "$0")/../Cargo.toml"
