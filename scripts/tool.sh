#!/usr/bin/env bash
# Prints the path of a development tool, installing it under .tools if the machine lacks it.
#
#   scripts/tool.sh NAME [CONDA_PACKAGE]
#
# Looks in KUBEBUILDER_ASSETS and PATH, then installs a pinned version from conda-forge with
# micromamba, mamba or conda, and last downloads the Kubernetes project's checksummed binaries.
# KUBERNETES_VERSION asks for that exact control plane, and so passes over the first two. So do helm3 and helm4.
set -euo pipefail

name=${1:?usage: tool.sh NAME [CONDA_PACKAGE]}
tools=${RUNNER_GATE_TOOLS:-$(cd "$(dirname "$0")/.." && pwd)/.tools}
conda_version=${KUBERNETES_VERSION:-1.34.3}
download_version=${KUBERNETES_VERSION:-1.34.1}
envtest_url=${ENVTEST_URL:-https://github.com/kubernetes-sigs/controller-tools/releases/download}
kubernetes_url=${KUBERNETES_URL:-https://dl.k8s.io/release}

exact=
case $name in
  kubectl) package=kubernetes-client=$conda_version exact=${KUBERNETES_VERSION:-} ;;
  kube-* | kubelet) package=kubernetes-server=$conda_version exact=${KUBERNETES_VERSION:-} ;;
  etcd) package=etcd=3.4.16 ;;
  helm) package=kubernetes-helm=4.2.0 ;;
  helm3) name=helm package=kubernetes-helm=3.19.0 exact=yes ;;
  helm4) name=helm package=kubernetes-helm=4.2.0 exact=yes ;;
  shellcheck) package=shellcheck=0.11.0 ;;
  prometheus | promtool) package=debian-$name ;;
  *) package=${2:?no pinned package for $name: name one} ;;
esac

fail() {
  echo "tool.sh: $*" >&2
  exit 1
}

use_if_present() {
  if [[ -f $1 && -x $1 ]]; then
    echo "$1"
    exit 0
  fi
}

# Downloads URL to FILE and checks it against the SHA-512 published beside it.
download() {
  local expected actual
  curl --fail --silent --show-error --location --retry 2 --output "$2" "$1"
  expected=$(curl --fail --silent --show-error --location --retry 2 "$1.sha512")
  actual=$(sha512sum "$2")
  [[ ${actual:0:128} == "${expected:0:128}" ]] || fail "checksum mismatch for $1"
}

if [[ -z $exact ]]; then
  [[ -z ${KUBEBUILDER_ASSETS:-} ]] || use_if_present "$KUBEBUILDER_ASSETS/$name"
  use_if_present "$(command -v "$name" || true)"
fi

prefix=$tools/${package//=/-}
downloads=$tools/download-$download_version
mkdir -p "$tools"
# Tests start side by side, and none may see a half-installed tool.
exec 9>"$tools/lock"
flock 9
[[ ! -e $prefix/installed ]] || use_if_present "$prefix/bin/$name"
use_if_present "$downloads/$name"

# Unpacked, because installing it would start a Prometheus. Older releases have promtool in the same package.
if [[ $package == debian-* ]]; then
  use_if_present "$prefix/usr/bin/$name"
  echo "Unpacking Debian's $name" >&2
  mkdir -p "$prefix"
  cd "$prefix"
  apt-get update -qq >&2
  apt-get download -qq -o APT::Sandbox::User=root "$name" 2>/dev/null ||
    apt-get download -qq -o APT::Sandbox::User=root prometheus >&2
  dpkg --extract ./*.deb .
  use_if_present "$prefix/usr/bin/$name"
  fail "Debian's package held no $name"
fi

for conda in micromamba mamba conda; do
  command -v "$conda" >/dev/null || continue
  echo "Installing $package with $conda" >&2
  rm -rf "$prefix"
  if "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2; then
    touch "$prefix/installed"
    use_if_present "$prefix/bin/$name"
  fi
done

[[ $(uname -s) == Linux ]] || fail "$name is missing: put it on PATH"
arch=$(uname -m | sed -e s/x86_64/amd64/ -e s/aarch64/arm64/)
scratch=$(mktemp -d "$tools/partial.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$downloads"
case $name in
  etcd | kube-apiserver | kubectl)
    bundle=envtest-v$download_version
    echo "Downloading $bundle" >&2
    download "$envtest_url/$bundle/$bundle-linux-$arch.tar.gz" "$scratch/bundle.tar.gz"
    tar -xzf "$scratch/bundle.tar.gz" -C "$scratch"
    mv "$scratch"/controller-tools/envtest/* "$downloads"
    ;;
  # The envtest bundle has no scheduler and no controller manager.
  kube-* | kubelet)
    echo "Downloading $name $download_version" >&2
    download "$kubernetes_url/v$download_version/bin/linux/$arch/$name" "$scratch/$name"
    install -m 755 "$scratch/$name" "$downloads"
    ;;
  *) fail "$name is missing: put it on PATH, or install micromamba so that it can be fetched" ;;
esac
use_if_present "$downloads/$name"
fail "the download held no $name"
