#!/usr/bin/env bash
# Builds the image and proves the shipped artefacts on a real node. Needs root on Debian.
#
#   scripts/node-proof.sh [KUBERNETES_VERSION...]
#
# Each version gets a fresh node, in namespaces of its own with no route out.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/report.sh
source scripts/report.sh

((EUID == 0)) || fail "a kubelet needs root"
(($#)) || set -- 1.30.3 1.34.3

scripts/apt-install.sh buildah=buildah debootstrap=debootstrap containerd=containerd runc=runc \
  /usr/lib/cni/bridge=containernetworking-plugins iptables=iptables conntrack=conntrack \
  ip=iproute2 jq=jq openssl=openssl curl=curl /bin/busybox=busybox-static

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unshare --mount scripts/node/build-images.sh "$work"

for version; do
  say "Kubernetes $version"
  scripts/node/link-tools.sh "$version" "$work/bin"
  PATH=$work/bin:$PATH scripts/node/isolate.sh scripts/node/prove.sh "$work"
done
say "the node proof passed on Kubernetes $*"
