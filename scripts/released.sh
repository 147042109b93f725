#!/usr/bin/env bash
# Builds an earlier release from git, once, and prints the folder that holds its binary and its chart.
#
#   scripts/released.sh VERSION
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/rust.sh

declare -A commits=(
  [0.1.0]=8823183e5fe02563d9527d37e1755e53e6c2ef23
  [0.2.0]=463cb8bee6923848886ac56bb619f714e988b019
  [0.3.0]=8064ed9af0f2ac06de1d2fce15ad814d5adad4a3
)
version=${1:?usage: released.sh VERSION}
commit=${commits[$version]:?no such release}
target=${CARGO_TARGET_DIR:-$PWD/target}
release=$target/released-$version
if [[ ! -x $release/runner-gate ]]; then
  source=$(mktemp -d)
  trap 'rm -rf "$source"' EXIT
  git archive "$commit" | tar --extract --touch --directory "$source"
  # It shares the built dependencies with today's source, so it must not share a name or differ in flags.
  rm -rf "$source/.cargo"
  name=runner-gate-${version//./-}
  printf '[[bin]]\nname = "%s"\npath = "src/main.rs"\n' "$name" >>"$source/Cargo.toml"
  (cd "$source" && CARGO_INCREMENTAL=0 cargo build --quiet --locked --bin "$name" --target-dir "$target")
  mkdir -p "$release"
  cp -r "$source/manifests/chart" "$release"
  cp "$target/debug/$name" "$release/runner-gate"
fi
echo "$release"
