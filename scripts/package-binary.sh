#!/usr/bin/env bash
# Packs a built command for a release. OS and ARCH are as Go and krew spell them, such as darwin and arm64.
#
#   scripts/package-binary.sh OS ARCH BINARY DIRECTORY
set -euo pipefail
(($# == 4)) || { echo "usage: package-binary.sh OS ARCH BINARY DIRECTORY" >&2; exit 2; }
repository=$(dirname "$0")/..
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cp "$3" "$repository/LICENSE" "$scratch"
mkdir -p "$4"
version=$(cd "$repository" && scripts/version.sh)
tar -czf - -C "$scratch" "$(basename "$3")" LICENSE >"$4/runner-gate_${version}_$1_$2.tar.gz"
