# shellcheck shell=bash disable=SC2154 # Sourced by prove.sh.
# Through the Service, a job pod is injected and runs under its account, and an intruder is rejected.

job=$(job_pod first | kubectl create --as "$runner" --filename - --output name)
wait_for 60 "the job pod runs on the tainted node" jobs_namespace wait "$job" --for condition=Ready --timeout 0
expect "it carries its pool" ci "$(jobs_namespace get "$job" --output 'jsonpath={.metadata.labels.runner-gate/pool}')"
expect "its variables are intact" 1 "$(jobs_namespace exec "$job" -- env | sed -n 's/^CI_JOB_ID=//p')"

token=$(token_inside "$job")
expect "the token inside it is the job account's" system:serviceaccount:gitlab-runner:ci-job "$(account_inside "$job")"
expect "which has the example's Role" yes "$(kubectl --token "$token" auth can-i patch deployments --namespace ci-sandbox)"
passes "kubectl get pods works in it" kubectl --token "$token" get pods --namespace ci-sandbox
refused "but shows no other job's pod" Forbidden jobs_namespace --token "$token" get pods
refused "and cannot read the runner's token" Forbidden jobs_namespace --token "$token" get secret gitlab-runner-token

refused "an intruder is rejected" "denied the request: runner-gate: " \
  kubectl create --filename - <<<"$(intruder_pod intruder)"

jobs_namespace scale deployment/gitlab-runner --replicas 1 >/dev/null
wait_for 60 "the runner's manager runs" jobs_namespace rollout status deployment/gitlab-runner --timeout 5s
expect "with its token and its cache credentials" test-tokentest-access-key \
  "$(jobs_namespace exec deployment/gitlab-runner -- cat /secrets/runner-token /secrets/accesskey)"

passes "doctor finds no fault" "$images/runner-gate" doctor --name "$name"

jobs_namespace scale deployment/gitlab-runner --replicas 0 >/dev/null
jobs_namespace delete "$job" >/dev/null
