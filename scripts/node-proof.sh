#!/usr/bin/env bash
# Builds the image and proves the shipped artefacts on a real node. Needs root on Debian.
#
#   scripts/node-proof.sh [KUBERNETES_VERSION...]
#
# Each version gets a fresh node, in namespaces of its own with no route out. IMAGES names a folder that
# node/build-images.sh has already filled.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/report.sh
source scripts/report.sh

(($#)) || set -- 1.30.3 1.34.3
scripts/node/install-packages.sh

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
images=${IMAGES:-$work}
[[ -n ${IMAGES:-} ]] || unshare --mount scripts/node/build-images.sh "$images"

# The nodes wait more than they work, so they run side by side.
declare -A proofs
for version; do
  scripts/node/link-tools.sh "$version" "$work/bin-$version"
  PATH=$work/bin-$version:$PATH scripts/node/isolate.sh scripts/node/prove.sh "$images" >"$work/$version.log" 2>&1 &
  proofs[$version]=$!
done
failed=()
for version; do
  wait "${proofs[$version]}" || failed+=("$version")
  say "Kubernetes $version"
  cat "$work/$version.log"
done
((${#failed[@]} == 0)) || fail "the node proof on Kubernetes ${failed[*]}"
say "the node proof passed on Kubernetes $*"
