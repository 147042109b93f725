# shellcheck shell=bash disable=SC2154 # Sourced by run.sh.
# The API server injects by itself: with the server scaled to zero, and from an export as in the README.

((${#mutating_policy_flags[@]})) || fail "this step takes Kubernetes 1.34 or later"
install_runner gitlab-runner
install_gate --set policy.injectNatively=true
stop_gate
job_passes "with injectNatively and no replica, a job is injected" "node ci-job" script='kubectl get pods --namespace ci-sandbox'
doctor_foresaw gitlab-runner
remove_gate
is_injected() {
  kubectl --namespace gitlab-runner --as system:serviceaccount:gitlab-runner:gitlab-runner \
    run runner-a-project-1-concurrent-0 --image alpine:3 --dry-run=server --output json | grep runner-gate/pool
}
is_left_alone() { ! is_injected; }
wait_for 30 "once it is uninstalled, nothing injects" is_left_alone

# The draft leaves it to the reader to send jobs to the nodes, and to inject at all.
runner-gate init | sed 's/^mode: audit/mode: warn/; s/placement: manual/placement: prefer/' >"$state/policy.yaml"
export_policy() { runner-gate export --policy "$state/policy.yaml"; }
export_policy | kubectl apply --server-side -f - >/dev/null
wait_for 30 "the export is in force" is_injected
job_passes "with an export of init's draft, a job reaches the tainted node" "node default"
doctor_foresaw gitlab-runner --policy "$state/policy.yaml"
export_policy | kubectl delete -f - >/dev/null
