#!/usr/bin/env bash
# Starts two nodes and GitLab's stand-in, and runs the steps. Each step installs what it needs, so any can run alone.
set -euo pipefail
shopt -s inherit_errexit
images=$1 chart=${2:?usage: isolate.sh run.sh IMAGE_DIRECTORY CHART [STEP...]}
shift 2
cd "$(dirname "$0")/../.."
source scripts/report.sh
(($$ == 1)) || fail "this changes routes and firewall rules, so run it under isolate.sh"
source scripts/node/cluster.sh
source scripts/live/gate.sh
source scripts/live/runner.sh
source scripts/live/jobs.sh
source scripts/live/record.sh
PATH=$images:$PATH

describe_runners() {
  kubectl logs --namespace gitlab-runner --selector chart --prefix --tail 15 || true
  echo "--- The last job's log"
  job_log
}
trap '(($? == 0)) || { describe_failure runner-gate; describe_runners; } >&2' EXIT

audit_pod_creations
start_cluster "$images"
start_general_node "$images"
start_gitlab
name_images
kubectl label node node dedicated=gitlab-runner >/dev/null
kubectl taint node node dedicated=gitlab-runner:NoExecute >/dev/null
create_runner_secrets
kubectl apply --filename examples/deploy/job-account.yaml >/dev/null

(($#)) || mapfile -t steps < <(basename --suffix .sh scripts/live/steps/*.sh)
for step in "$@" "${steps[@]}"; do
  say "--- $step"
  # shellcheck source=/dev/null
  source "scripts/live/steps/$step.sh"
done
say "the live suite passed with GitLab Runner $runner_version and chart $chart_version, on $(kube-apiserver --version)"
