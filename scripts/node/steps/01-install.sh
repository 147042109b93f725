# shellcheck shell=bash disable=SC2154 # Sourced by prove.sh.
# A dedicated node, a runner, and the packaged chart in a namespace that enforces `restricted`.

{
  kubectl label node node dedicated=gitlab-runner
  kubectl taint node node dedicated=gitlab-runner:NoExecute
  kubectl create namespace gitlab-runner
  kubectl apply --filename examples/deploy/job-account.yaml --filename scripts/node/runner.yaml
  kubectl --namespace gitlab-runner create role runner --verb create,get,update,delete --resource pods,pods/attach,pods/exec,secrets
  kubectl --namespace gitlab-runner create rolebinding runner --role runner --user "$runner"
  kubectl create namespace "$namespace"
  kubectl label namespace "$namespace" pod-security.kubernetes.io/enforce=restricted
  helm package manifests/chart --destination "$state"
} >/dev/null
wait_for 30 "the namespace is set up" gate get serviceaccount/default configmap/kube-root-ca.crt
remember_inventory

! job_is_injected >/dev/null || fail "a job pod looks injected before the install"
deploy
expect "two replicas are ready" 2 "$(gate get "deployment/$name" --output 'jsonpath={.status.readyReplicas}')"
wait_for 30 "the self-check passes" reachable 1
