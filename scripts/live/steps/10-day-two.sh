# shellcheck shell=bash disable=SC2154 # Sourced by run.sh.
# docs/day-two.md: add a runner, add a pool, step back, and roll back.

# change_policy POOLS: by the page's own command.
change_policy() {
  helm get values runner-gate --namespace runner-gate --output json | jq 'del(.policy)' | sed '$d' >"$state/values.yaml"
  echo ", policy: {pools: [$1]}}" >>"$state/values.yaml"
  helm upgrade --install runner-gate manifests/chart --namespace runner-gate --create-namespace \
    --values "$state/values.yaml" --wait >/dev/null
  wait_for 60 "the change is rolled out" settled runner-gate runner-gate
  wait_for 60 "and in force" is_in_force
}
# a_job_would_get POOL: "null" for none.
a_job_would_get() {
  [[ $(kubectl --namespace gitlab-runner --as system:serviceaccount:gitlab-runner:gitlab-runner-team run \
    runner-a-project-1-concurrent-0-x --image alpine:3 --dry-run=server --output json | jq --raw-output '.metadata.labels["runner-gate/pool"]') == "$1" ]]
}
ci_pool() { echo "{name: ci, runners: [$1], nodes: {$dedicated_nodes}, jobs: {serviceAccount: ci-job}}"; }
first='{namespace: gitlab-runner, serviceAccount: gitlab-runner}'

install_gate
change_policy "$(ci_pool "$first")"
install_runner gitlab-runner-team
job_passes "a runner that is not listed is left alone" "general default" release=gitlab-runner-team
entry=$(doctor_lines runners | grep --only-matching '{namespace: [^}]*gitlab-runner-team}')
change_policy "$(ci_pool "$first, $entry")"
job_passes "with the entry that doctor gives, its job is injected" "node ci-job" release=gitlab-runner-team

runner-gate suspend all >/dev/null
wait_for 10 "everything is suspended" a_job_would_get null
job_passes "and a job runs as it did before" "general default" release=gitlab-runner-team
runner-gate resume >/dev/null
wait_for 10 "it is resumed" a_job_would_get ci

kubectl label node general dedicated=gpu >/dev/null
kubectl taint node general dedicated=gpu:PreferNoSchedule >/dev/null
change_policy "{name: gpu, mode: warn, runners: [$entry],
  nodes: {taints: ['dedicated=gpu:PreferNoSchedule'], label: dedicated=gpu, placement: require}}, $(ci_pool "$first, $entry")"
job_passes "a new pool that comes first takes the job" "general default" release=gitlab-runner-team
wait_for 10 "under its own name" a_job_would_get gpu

helm rollback runner-gate --namespace runner-gate --wait >/dev/null
wait_for 60 "a rollback is rolled out" settled runner-gate runner-gate
wait_for 60 "and restores the policy" a_job_would_get ci
job_passes "and the job is back on its first pool" "node ci-job" release=gitlab-runner-team

kubectl taint node general dedicated- >/dev/null
kubectl label node general dedicated- >/dev/null
remove_runner gitlab-runner-team
remove_gate
