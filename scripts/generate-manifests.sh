#!/usr/bin/env bash
# Writes manifests/install.yaml from the chart. With --check, fails if the file has drifted instead.
set -euo pipefail
cd "$(dirname "$0")/.."
helm=$(scripts/tool.sh helm)

render() {
  cat <<'YAML'
# Generated from manifests/chart by scripts/generate-manifests.sh.
apiVersion: v1
kind: Namespace
metadata:
  name: runner-gate
  labels:
    pod-security.kubernetes.io/enforce: restricted
YAML
  # Helm versions differ in the blank lines that they leave between documents.
  "$helm" template runner-gate manifests/chart --namespace runner-gate --kube-version 1.30.0 |
    grep -v -e '^# Source: ' -e '^$'
}

rendered=$(render)
if [[ ${1:-} == --check ]]; then
  diff -u manifests/install.yaml - <<<"$rendered" ||
    { echo "manifests/install.yaml is stale: run scripts/generate-manifests.sh" >&2; exit 1; }
else
  echo "$rendered" >manifests/install.yaml
fi
