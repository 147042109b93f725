# shellcheck shell=bash disable=SC2154 # Sourced by prove.sh.
# With no kube-proxy, the API server injects and rejects by itself: for the server, and for an export.

# works_alone NAME: by the policies whose names start so.
works_alone() {
  local job
  wait_for 30 "a job is injected" job_is_injected
  job=$(job_pod alone | kubectl create --as "$runner" --filename - --output name)
  wait_for 60 "it runs on the tainted node" jobs_namespace wait "$job" --for condition=Ready --timeout 0
  expect "under its account" system:serviceaccount:gitlab-runner:ci-job "$(account_inside "$job")"
  passes "and no webhook saw it" grep account: <(jobs_namespace get "$job" --output 'jsonpath={.metadata.annotations}')
  refused "an intruder is refused" "ValidatingAdmissionPolicy '$1" kubectl create --filename - <<<"$(intruder_pod intruder)"
  jobs_namespace delete "$job" >/dev/null
}

# shellcheck disable=SC2034 # gate.sh reads these.
name=ci-runner-gate namespace=platform
kubectl taint node node dedicated=gitlab-runner:NoExecute >/dev/null
# With no manager, doctor would say that no job can run.
jobs_namespace scale deployment/gitlab-runner --replicas 1 >/dev/null
wait_for 60 "the runner's manager runs" jobs_namespace rollout status deployment/gitlab-runner --timeout 5s
remember_inventory
deploy --set policy.injectNatively=true,policy.backstop=true

if ((${#mutating_policy_flags[@]} == 0)); then
  wait_for 30 "where the API is not served, the webhook still works" enforcing
  refused "and doctor says why the rest does not" "does not serve MutatingAdmissionPolicy" "$images/runner-gate" doctor
  return
fi

wait_for 60 "doctor finds no fault" "$images/runner-gate" doctor
stop_kube_proxy
refused "the webhook is unreachable, and doctor names injectNatively" injectNatively "$images/runner-gate" doctor
works_alone "$name"
helm uninstall "$release" --namespace "$namespace" >/dev/null
wait_for 90 "nothing is left" nothing_is_left

"$images/runner-gate" export --policy scripts/node/values.yaml --api-version v1beta1 >"$state/export.yaml"
kubectl apply --server-side --filename "$state/export.yaml" >/dev/null
works_alone runner-gate-export
passes "doctor finds that the export matches" "$images/runner-gate" doctor --policy scripts/node/values.yaml
kubectl delete --filename "$state/export.yaml" >/dev/null
