# shellcheck shell=bash disable=SC2154 # Sourced by run.sh.
# With each of the example's rights taken from the manager in turn, doctor fails if and only if a job does.

install_gate
install_runner gitlab-runner
rights=$(kubectl --namespace gitlab-runner get role gitlab-runner --output json |
  jq --compact-output '[.rules[] | {apiGroups, resources: .resources[] | [.], verbs: .verbs[] | [.]}]')

# set_rights JQ_FILTER
set_rights() {
  kubectl --namespace gitlab-runner patch role gitlab-runner --type merge --field-manager helm \
    --patch "$(jq "{rules: ($1)}" <<<"$rights")" >/dev/null
}

# compare_with_doctor WHAT [JOB_ARGUMENT...]
compare_with_doctor() {
  local verdict=success
  ! doctor_lines rights | grep --quiet '^fail' || verdict=failed
  run_job "${@:2}"
  expect "$1, the job's result is $result, as doctor says" "$result" "$verdict"
}

mapfile -t names < <(jq --raw-output '.[] | "\(.verbs[0]) \(.resources[0])"' <<<"$rights")
for index in "${!names[@]}"; do
  set_rights "del(.[$index])"
  compare_with_doctor "without ${names[index]}"
  [[ ${names[index]} != "create pods/attach" ]] || record_log failed-manager_forbidden
done

# with_config TOML RIGHTS_FILTER WHAT: Helm would conflict with the patched Role, so it starts afresh.
with_config() {
  remove_runner gitlab-runner
  install_runner gitlab-runner "$1"
  set_rights "$2"
  compare_with_doctor "$3"
}
with_config 'service_account = "ci-job"
resource_availability_check_max_attempts = 1' 'map(select(.resources != ["serviceaccounts"]))' \
  "with service_account set, and without get serviceaccounts"
with_config 'image_pull_secrets = ["s3access"]
resource_availability_check_max_attempts = 1' 'map(select([.verbs[], .resources[]] != ["get", "secrets"]))' \
  "with image_pull_secrets set, and without get secrets"
with_config 'pod_disruption_budget = true' . "with pod_disruption_budget, and no right to make one"
with_config '[runners.feature_flags]
FF_USE_LEGACY_KUBERNETES_EXECUTION_STRATEGY = true' 'map(select(.resources != ["pods/attach"]))' \
  "with the legacy strategy, and without pods/attach"

set_rights '[]'
compare_with_doctor "with no rights"
says "and explain blames the manager" manager_forbidden runner-gate explain --output json --log "$gitlab/$job.log"

remove_runner gitlab-runner
kubectl --namespace gitlab-runner delete pods --selector job.runner.gitlab.com/pod --now >/dev/null
