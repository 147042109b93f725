# shellcheck shell=bash disable=SC2154 # Sourced by run.sh.
# A privileged job stays on its pool, and the operator can step back from that.

install_runner gitlab-runner 'cap_add = ["NET_ADMIN"]
node_selector_overwrite_allowed = ".*"
poll_timeout = 6'
kubectl label node general dedicated=database >/dev/null
beside_the_database=KUBERNETES_NODE_SELECTOR_DB=dedicated=database

use_pool "nodes: {$dedicated_nodes, placement: require}"
job_passes "with placement: require, a privileged job can still choose the database's node" "general default" "$beside_the_database"
says "as doctor warns" "nodes.confine" doctor_lines runners

use_policy examples/policies/confined-jobs.yaml
job_fails "confined-jobs.yaml rejects it, and says what to change" "KUBERNETES_NODE_SELECTOR_" "$beside_the_database"
record leaves-its-pool
job_passes "a plain job runs on the pool" "node default"
doctor_foresaw gitlab-runner
record confined
kubectl cordon node >/dev/null
job_fails "and waits when the pool is closed" "timed out waiting for pod to start"
kubectl uncordon node >/dev/null

runner-gate suspend rejections >/dev/null
is_admitted() {
  kubectl run intruder --image alpine:3 --dry-run=server --overrides '{"spec": {"nodeSelector": {"dedicated": "gitlab-runner"}}}'
}
wait_for 10 "rejections are suspended" is_admitted
job_passes "so the job may go where it asks" "general default" "$beside_the_database"
runner-gate resume >/dev/null

kubectl create namespace ci-jobs >/dev/null
kubectl create clusterrolebinding runner-anywhere --clusterrole edit --serviceaccount gitlab-runner:gitlab-runner >/dev/null
install_runner gitlab-runner 'cap_add = ["NET_ADMIN"]
node_selector_overwrite_allowed = ".*"
namespace_overwrite_allowed = ".*"'
echo "pools: [{name: ci, runners: [{namespace: gitlab-runner, serviceAccount: gitlab-runner, jobNamespaces: [ci-jobs]}],
  nodes: {$dedicated_nodes, confine: all}, jobs: {allowedAccounts: []}}]" >"$state/elsewhere.yaml"
use_policy "$state/elsewhere.yaml"
job_passes "a job in its runner's job namespace is confined" "node default" KUBERNETES_NAMESPACE_OVERWRITE=ci-jobs
job_fails "and one in any other keeps its limits" "is not among its runner's jobNamespaces" \
  KUBERNETES_NAMESPACE_OVERWRITE=default "$beside_the_database"
stop_gate
job_fails "even with the server down" "runner-gate-backstop" KUBERNETES_NAMESPACE_OVERWRITE=default "$beside_the_database"
start_gate
install_runner gitlab-runner 'namespace_overwrite_allowed = ".*"'
use_policy examples/policies/confined-jobs.yaml
says "doctor fails a runner whose jobs can choose kube-system" \
  "fail: the jobs of runner gitlab-runner/gitlab-runner can choose an exempt" doctor_lines runners
kubectl delete clusterrolebinding/runner-anywhere namespace/ci-jobs >/dev/null
kubectl label node general dedicated- >/dev/null
