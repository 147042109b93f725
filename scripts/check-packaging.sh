#!/usr/bin/env bash
# Checks everything that ships and needs no cluster. scripts/node-proof.sh covers the rest.
#
#   scripts/check-packaging.sh [CHECK...]    # names of files in scripts/packaging/checks; default all
#   scripts/check-packaging.sh --install-only
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "$0")/.."
# shellcheck source=scripts/report.sh
source scripts/report.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# shellcheck source=scripts/packaging/tools.sh
source scripts/packaging/tools.sh

[[ ${1:-} != --install-only ]] || exit 0
(($#)) || set -- chart release monitoring examples native cargo-install

# Prints the path of the tests' build of the command. Any other build would compile the crate again.
binary() {
  cargo test --quiet --locked --no-run
  echo "${CARGO_TARGET_DIR:-target}/debug/runner-gate"
}

for check; do
  say "--- $check"
  # shellcheck source=/dev/null
  source "scripts/packaging/checks/$check.sh"
done
say "the packaging checks passed"
