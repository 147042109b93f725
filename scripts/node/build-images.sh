#!/usr/bin/env bash
# Builds the Dockerfile, and the two images that the node itself needs, as archives in DIRECTORY,
# and leaves the image's binary beside them. No registry is used. Run it under `unshare --mount`,
# since buildah leaves its storage mounted.
set -euo pipefail
out=${1:?usage: build-images.sh DIRECTORY}
cd "$(dirname "$0")/../.."
# shellcheck source=scripts/report.sh
source scripts/report.sh

cache=${XDG_CACHE_HOME:-$HOME/.cache}/runner-gate/images
mkdir -p "$cache/tmp" "$out"

# buildah keeps the Dockerfile's cache mounts under TMPDIR.
buildah() { TMPDIR=$cache/tmp command buildah --root "$cache/storage" --runroot "$cache/run" "$@"; }
trap 'buildah rm --all >/dev/null; buildah rmi --prune >/dev/null' EXIT

# Stands in for the Dockerfile's base: Debian with gcc, plus this machine's Rust and CA bundle.
build_rust_base() {
  local container root sysroot
  container=$(buildah from scratch)
  root=$(buildah mount "$container")
  debootstrap --variant=minbase --include=gcc,libc6-dev bookworm "$root" >"$out/debootstrap.log" 2>&1 ||
    fail "debootstrap: $(tail "$out/debootstrap.log")"
  rm -f "$root"/var/cache/apt/archives/*.deb
  sysroot=$(rustc --print sysroot)
  cp -a "$sysroot/bin" "$sysroot/lib" "$root/usr/local"
  install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
  buildah config --env CARGO_HOME=/usr/local/cargo --env PATH=/usr/local/bin:/usr/bin:/bin "$container"
  buildah commit --quiet --rm "$container" "$1" >/dev/null
}

# build_busybox NAME COMMAND_AS_JSON
build_busybox() {
  local container root
  container=$(buildah from scratch)
  root=$(buildah mount "$container")
  install -D /bin/busybox "$root/bin/busybox"
  chroot "$root" /bin/busybox --install -s /bin
  buildah config --env PATH=/bin --user 65534 --entrypoint "$2" "$container"
  buildah commit --quiet --rm "$container" "docker-archive:$out/$1.tar:localhost/$1:test" >/dev/null
}

rm -f "$out"/*.tar
base=localhost/rust-base:$(rustc --version | cut -d' ' -f2)
if ! buildah inspect --type image "$base" >/dev/null 2>&1; then
  say "making $base"
  build_rust_base "$base"
fi

say "building the Dockerfile"
# Named as the chart's default, so that install.yaml runs unedited.
image=docker.io/library/runner-gate:$(scripts/version.sh)
buildah bud --isolation chroot --network host --pull-never --tag "$image" \
  --build-arg=CARGO_PROFILE_RELEASE_{LTO=off,OPT_LEVEL=0,CODEGEN_UNITS=16} \
  --build-context "$(awk '$1 == "FROM" { print $2; exit }' Dockerfile)=container-image://$base" \
  . >"$out/build.log" 2>&1 || fail "the image did not build: $(tail -n 40 "$out/build.log")"
buildah push --quiet "$image" "docker-archive:$out/runner-gate.tar:$image"

say "the image is $(stat --format %s "$out/runner-gate.tar") bytes, uncompressed"
expect "the image is not root" 65532:65532 \
  "$(buildah inspect --type image --format '{{.OCIv1.Config.User}}' "$image")"

container=$(buildah from --pull-never "$image")
cp "$(buildah mount "$container")/runner-gate" "$out/runner-gate"

# Process 1 ignores SIGTERM unless it asks for it.
until_stopped='["sh", "-c", "trap exit TERM INT; sleep 86400 & wait"]'
build_busybox pause "$until_stopped"
build_busybox job "$until_stopped"
