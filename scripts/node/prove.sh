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

trap '(($? == 0)) || describe_failure "$namespace" >&2' EXIT

start_cluster "$images"
for step in scripts/node/steps/*.sh; do
  say "--- ${step##*/}"
  # shellcheck source=/dev/null
  source "$step"
done
