#!/usr/bin/env bash
# Starts the node and runs each step in order. IMAGE_DIRECTORY is build-images.sh's output.
set -euo pipefail
shopt -s inherit_errexit
images=${1:?usage: isolate.sh prove.sh IMAGE_DIRECTORY}
cd "$(dirname "$0")/../.."
# shellcheck source=scripts/report.sh
source scripts/report.sh
(($$ == 1)) || fail "this changes routes and firewall rules, so run it under isolate.sh"
# shellcheck source=scripts/node/cluster.sh
source scripts/node/cluster.sh
# shellcheck source=scripts/node/gate.sh
source scripts/node/gate.sh

describe_failure() {
  echo "--- The cluster when the proof failed"
  tail -n 8 /var/log/*.log | cut -c -300
  kubectl get pods --all-namespaces --output wide | head -n 30
  kubectl get events --all-namespaces --field-selector type=Warning,reason!=MissingClusterDNS | tail -n 20
  kubectl logs --namespace "$namespace" --selector app.kubernetes.io/name=runner-gate --prefix --tail 20
}
trap '(($? == 0)) || describe_failure >&2' EXIT

start_cluster "$images"
for step in scripts/node/steps/*.sh; do
  say "--- ${step##*/}"
  # shellcheck source=/dev/null
  source "$step"
done
