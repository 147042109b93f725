# shellcheck shell=bash disable=SC2154 # Sourced by run.sh.
# For each place that a runner's settings can come from, the pod that `check` predicts is the pod that the runner sends.

remove_gate
remove_runner gitlab-runner
kubectl create namespace ci-jobs >/dev/null
kubectl create clusterrolebinding manager --clusterrole admin --serviceaccount gitlab-runner:manager >/dev/null
# shellcheck disable=SC2016 # A variable of jq's.
placement='{namespace: $namespace, serviceAccountName: (.serviceAccountName // "default"), nodeSelector: (.nodeSelector // {}),
  runtimeClassName, tolerations: [.tolerations[]?.key], helper: (.containers[1].image | split(":")[-1] | split("-")[0]),
  build: (.containers[0] | {privileged: (.securityContext.privileged // false), add: (.securityContext.capabilities.add // []),
    requests: (.resources.requests // {})})}'

# The API server's audit log has the last job's pod as it was sent, whether or not it could start.
sent() {
  jq --exit-status --compact-output --sort-keys --arg id "$job" "select(.requestObject.metadata.annotations[\"job.runner.gitlab.com/id\"] == \$id)
    | .objectRef.namespace as \$namespace | .requestObject.spec | $placement" "$state/audit.log" | head --lines 1 | grep .
}

# predicted_by ARGUMENT...: of `check`.
predicted_by() {
  { runner-gate check --namespace gitlab-runner --output json "$@" || true; } | jq --compact-output --sort-keys \
    ".results[] | select(.kind == \"Runner\") | .namespace as \$namespace | .job.spec | $placement"
}

# with_values NAME YAML [TOML]: TOML goes into the [runners.kubernetes] of the chart's runners.config.
with_values() {
  local values=$state/$1.yaml flags
  printf '%s\n' "serviceAccount: {create: true, name: manager}" "$2" >"$values"
  [[ -z ${3:-} ]] || printf '%s\n' "  config: |" "    [[runners]]" "    [runners.kubernetes]" "    ${3//$'\n'/$'\n'    }" >>"$values"
  live_values >>"$values"
  flags=(gitlab-runner "$chart" --namespace gitlab-runner --values "$values")
  helm upgrade --install "${flags[@]}" --reset-values --set "runnerToken=$(token_of gitlab-runner)" >/dev/null
  wait_for 60 "the runner with $1 is rolled out" settled gitlab-runner gitlab-runner
  submit_job image=alpine:3 timeout=5
  wait_for 30 "it sends a pod" sent >/dev/null
  expect "its values predict that pod" "$(sent)" "$(predicted_by "$values")"
  expect "so does what Helm renders" "$(sent)" "$(helm template "${flags[@]}" | predicted_by -)"
  expect "and init drafts the same from the cluster" "$(runner-gate init --output json 2>/dev/null | jq '.pools[0].runners')" \
    "$(runner-gate init --output json --namespace gitlab-runner --from "$values" 2>/dev/null | jq '.pools[0].runners')"
  if [[ -n ${RECORD:-} ]]; then
    mkdir -p tests/recordings/settings
    helm get values gitlab-runner --namespace gitlab-runner --output json | jq --argjson made "$(sent)" \
      '{values: (del(.runnerToken) | .gitlabUrl = "https://gitlab.example.com"), $made}' >"tests/recordings/settings/$1.json"
  fi
}

with_values variables-over-config 'envVars:
  - {name: KUBERNETES_NODE_SELECTOR, value: "dedicated:ci"}
  - {name: KUBERNETES_NODE_TOLERATIONS, value: "dedicated=ci:NoSchedule"}
  - {name: KUBERNETES_HELPER_IMAGE, value: "helper:arm64-v19.3.0"}
extraEnv: {KUBERNETES_NAMESPACE: ci-jobs, KUBERNETES_SERVICE_ACCOUNT: builder}
runners:' 'namespace = "gitlab-runner"
service_account = "from-config"
resource_availability_check_max_attempts = 0
node_selector = {dedicated = "other", disk = "ssd"}'
with_values job-namespace-alone 'runners: {jobNamespace: ci-jobs}'
with_values job-namespace-with-config $'runners:\n  jobNamespace: ci-jobs' 'node_selector = {"beta.kubernetes.io/arch" = "arm64"}'
with_values namespace-in-a-comment 'runners:' '# namespace = "ci-jobs"'
with_values helper-of-the-manager $'nodeSelector: {kubernetes.io/arch: amd64}\nrunners:' 'helper_image_autoset_arch_and_os = true
runtime_class_name = "gvisor"'
with_values pod-spec 'runners:' 'node_selector = {disk = "ssd"}
node_tolerations = {"spot" = "NoSchedule"}
pod_spec = [{name = "a", patch = """
nodeSelector: {kubernetes.io/arch: arm64}
serviceAccountName: patched
tolerations: [{key: dedicated, value: ci, effect: NoSchedule}]"""}]
[runners.feature_flags]
FF_USE_ADVANCED_POD_SPEC_CONFIGURATION = true'
with_values patched-container 'runners:' 'cpu_request = "100m"
cap_add = ["NET_ADMIN"]
pod_spec = [{name = "a", patch_type = "strategic", patch = """
containers: [{name: build, securityContext: {capabilities: {add: [SYS_ADMIN]}}, resources: {requests: {memory: 1Gi}}}]"""},
  {name = "b", patch_type = "json", patch = """[{"op": "add", "path": "/containers/0/securityContext/privileged", "value": true}]"""}]
[runners.feature_flags]
FF_USE_ADVANCED_POD_SPEC_CONFIGURATION = true'
remove_runner gitlab-runner
