#!/usr/bin/env bash
# Links one Kubernetes version's programs into DIRECTORY, since nothing can be fetched on the node.
set -euo pipefail
export KUBERNETES_VERSION=${1:?usage: link-tools.sh KUBERNETES_VERSION DIRECTORY}
bin=$2

link() {
  local path
  path=$("$(dirname "$0")/../tool.sh" "$@")
  ln -sf "$path" "$bin/${path##*/}"
}

mkdir -p "$bin"
for tool in etcd helm4 kubectl kubelet kube-{apiserver,controller-manager,scheduler,proxy}; do
  link "$tool"
done
link flux flux=2.8.8
