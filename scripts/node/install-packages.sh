#!/usr/bin/env bash
# Installs what a node and its images are made of. Needs root on Debian.
set -euo pipefail
((EUID == 0)) || { echo "a kubelet needs root" >&2; exit 1; }

exec "$(dirname "$0")/../apt-install.sh" buildah=buildah debootstrap=debootstrap containerd=containerd runc=runc \
  /usr/lib/cni/bridge=containernetworking-plugins iptables=iptables conntrack=conntrack \
  ip=iproute2 jq=jq openssl=openssl curl=curl /bin/busybox=busybox-static
