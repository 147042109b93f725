#!/usr/bin/env bash
# Copies the policy's schema into the chart's, and writes manifests/install.yaml from the chart.
# With --check, fails if either file has drifted instead.
set -euo pipefail
cd "$(dirname "$0")/.."
# Not whichever is on PATH: Helm's versions render some values differently.
helm=$(scripts/tool.sh helm4)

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
  "$helm" template runner-gate manifests/chart --namespace runner-gate --kube-version 1.30.0 --no-hooks |
    grep -v -e '^# Source: ' -e '^$'
}

# The policy's definitions start with a capital, and the chart's own do not. The chart has a default for pools.
values_schema() {
  # shellcheck disable=SC2016 # $policy is jq's.
  "$(scripts/tool.sh jq jq=1.7.1)" --slurpfile policy manifests/policy.schema.json '
    .properties.policy = ($policy[0] | del(."$schema", .definitions) | .required -= ["pools"])
    | .definitions |= with_entries(select(.key | test("^[a-z]"))) + $policy[0].definitions' manifests/chart/values.schema.json
}

# update FILE CONTENT
update() {
  if [[ $mode == --check ]]; then
    diff -u "$1" - <<<"$2" || { echo "$1 is stale: run scripts/generate-manifests.sh" >&2; exit 1; }
  else
    echo "$2" >"$1"
  fi
}

mode=${1:-}
schema=$(values_schema)
update manifests/chart/values.schema.json "$schema"
rendered=$(render)
update manifests/install.yaml "$rendered"
