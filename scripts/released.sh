#!/usr/bin/env bash
# Builds release 0.1.0 from git, once, and prints the folder that holds its binary and its chart.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/rust.sh

commit=8823183e5fe02563d9527d37e1755e53e6c2ef23
target=${CARGO_TARGET_DIR:-$PWD/target}
release=$target/released
if [[ ! -x $release/runner-gate ]]; then
  source=$(mktemp -d)
  trap 'rm -rf "$source"' EXIT
  git archive "$commit" | tar --extract --directory "$source"
  # It shares the built dependencies with today's source, so it must not share the binary's name or differ in flags.
  rm -r "$source/.cargo"
  printf '[[bin]]\nname = "runner-gate-released"\npath = "src/main.rs"\n' >>"$source/Cargo.toml"
  (cd "$source" && CARGO_INCREMENTAL=0 cargo build --quiet --locked --bin runner-gate-released --target-dir "$target")
  mkdir -p "$release"
  cp -r "$source/manifests/chart" "$release"
  cp "$target/debug/runner-gate-released" "$release/runner-gate"
fi
echo "$release"
