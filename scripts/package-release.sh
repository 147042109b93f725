#!/usr/bin/env bash
# Writes a release's chart archive and install.yaml, both naming the published image.
#
#   scripts/package-release.sh TAG IMAGE_REPOSITORY DIRECTORY
set -euo pipefail
(($# == 3)) || { echo "usage: package-release.sh TAG IMAGE_REPOSITORY DIRECTORY" >&2; exit 2; }
tag=$1 repository=$2 out=$(realpath --canonicalize-missing "$3")
cd "$(dirname "$0")/.."

version=$(scripts/version.sh)
[[ $tag == "v$version" ]] || { echo "tag $tag does not match version $version in Cargo.toml" >&2; exit 1; }
scripts/generate-manifests.sh --check
helm=$(scripts/tool.sh helm)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$out"
cp -r manifests/chart LICENSE "$scratch"
mv "$scratch/LICENSE" "$scratch/chart"
sed -i -e '/# No image is published yet/d' -e "s|^  repository: .*|  repository: $repository|" "$scratch/chart/values.yaml"
"$helm" package "$scratch/chart" --destination "$out" >/dev/null
sed "s|image: \"runner-gate:|image: \"$repository:|" manifests/install.yaml >"$out/install.yaml"
cd "$out"
sha256sum install.yaml "runner-gate-$version.tgz" >SHA256SUMS
