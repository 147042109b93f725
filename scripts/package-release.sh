#!/usr/bin/env bash
# Writes a release's chart archive and install.yaml, both naming the published image, and the checksums of all that is
# in the directory. For the binaries there, it writes a krew manifest that takes them from DOWNLOAD_URL.
#
#   [DOWNLOAD_URL=...] scripts/package-release.sh TAG IMAGE_REPOSITORY DIRECTORY
set -euo pipefail
(($# == 3)) || { echo "usage: package-release.sh TAG IMAGE_REPOSITORY DIRECTORY" >&2; exit 2; }
tag=$1 repository=$2 out=$(realpath --canonicalize-missing "$3")
cd "$(dirname "$0")/.."

version=$(scripts/version.sh)
[[ $tag == "v$version" ]] || { echo "tag $tag does not match version $version in Cargo.toml" >&2; exit 1; }
scripts/generate-manifests.sh --check
helm=$(scripts/tool.sh helm4)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$out"
cp -r manifests/chart LICENSE "$scratch"
mv "$scratch/LICENSE" "$scratch/chart"
sed -i -e '/# No image is published yet/d' -e "s|^  repository: .*|  repository: $repository|" "$scratch/chart/values.yaml"
"$helm" package "$scratch/chart" --destination "$out" >/dev/null
sed "s|image: \"runner-gate:|image: \"$repository:|" manifests/install.yaml >"$out/install.yaml"
cd "$out"

krew_manifest() {
  local archive os arch suffix
  cat <<YAML
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata: {name: runner-gate}
spec:
  version: $tag
  homepage: ${DOWNLOAD_URL%/releases/*}
  shortDescription: Say why GitLab Runner jobs wait or fail
  description: Shows each CI pool's queue, explains failed jobs, and examines a runner-gate installation.
  platforms:
YAML
  for archive in runner-gate_*.tar.gz; do
    IFS=_ read -r _ _ os arch <<<"${archive%.tar.gz}"
    suffix=
    [[ $os != windows ]] || suffix=.exe
    cat <<YAML
    - selector: {matchLabels: {os: $os, arch: $arch}}
      uri: $DOWNLOAD_URL/$archive
      sha256: "$(sha256sum "$archive" | cut -c -64)"
      bin: runner-gate$suffix
YAML
  done
}
if compgen -G 'runner-gate_*.tar.gz' >/dev/null; then
  : "${DOWNLOAD_URL:?say where the binaries will be published}"
  krew_manifest >krew.yaml
fi
rm -f SHA256SUMS
sums=$(sha256sum -- *)
echo "$sums" >SHA256SUMS
