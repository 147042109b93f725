# shellcheck shell=bash disable=SC2154 # Sourced by run.sh.
# The example policies that reserve nodes, pause pods, and a namespace for each job.

install_runner gitlab-runner
for example in dedicated-node node-helpers; do
  use_policy "examples/policies/$example.yaml"
  job_passes "$example.yaml sends a job to the node" "node default"
  doctor_foresaw gitlab-runner
done

use_policy examples/policies/tainted-node-group.yaml
kubectl cordon general >/dev/null
job_passes "tainted-node-group.yaml lets a job onto it" "node default"
doctor_foresaw gitlab-runner
kubectl uncordon general >/dev/null

kubectl label node general role=signing >/dev/null
use_policy examples/policies/shared-account.yaml
install_runner gitlab-runner-signing 'node_selector = {role = "signing"}
node_tolerations = {"role=signing" = "NoSchedule"}' --set serviceAccount.create=false,serviceAccount.name=gitlab-runner
kubectl taint node general role=signing:NoSchedule >/dev/null
job_passes "shared-account.yaml: the signing runner's job gets its node" "general default" release=gitlab-runner-signing
doctor_foresaw gitlab-runner-signing
record manual-pool
job_passes "and the other runner's job does not" "node default"
doctor_foresaw gitlab-runner
kubectl taint node general role- >/dev/null
kubectl label node general role- >/dev/null
remove_runner gitlab-runner-signing

# kubectl stands in for buildx, and creates a Deployment with the label that its builders have.
sed 's/dedicated=ci:NoSchedule/dedicated=gitlab-runner:NoExecute/; s/dedicated=ci/dedicated=gitlab-runner/' \
  examples/policies/docker-buildx.yaml >"$state/buildx.yaml"
use_policy "$state/buildx.yaml"
kubectl --namespace gitlab-runner create role buildx --verb create,get,list,watch,delete --resource deployments,pods >/dev/null
kubectl --namespace gitlab-runner create rolebinding buildx --role buildx --serviceaccount gitlab-runner:ci-job >/dev/null
job_passes "docker-buildx.yaml: a job starts a builder" "node ci-job" \
  script='kubectl create deployment buildx-a0 --image localhost/job:test && kubectl rollout status deployment/buildx-a0' \
  script="kubectl get pods --selector app=buildx-a0 --output 'jsonpath=It runs on {..nodeName} as {..serviceAccountName}'" \
  script='kubectl delete deployment buildx-a0'
says "which gets the node, and not the job's account" "It runs on node as default" job_log
kubectl --namespace gitlab-runner delete role,rolebinding buildx >/dev/null

# As docs/policy.md says for namespace_per_job with pause pods.
kubectl create clusterrole runner-extras --verb '*' --resource namespaces,deployments,priorityclasses >/dev/null
kubectl create clusterrolebinding runner-extras --clusterrole runner-extras --serviceaccount gitlab-runner:gitlab-runner >/dev/null
install_gate --values - <<YAML
policy:
  pools:
    - name: ci
      runners: [{namespace: gitlab-runner, serviceAccount: gitlab-runner, jobNamespaces: ["ci-job-*", gitlab-runner]}]
      nodes: {$dedicated_nodes}
      jobs: {arch: amd64, serviceAccount: ci-job, annotations: {karpenter.sh/do-not-disrupt: "true"}}
YAML
install_runner gitlab-runner 'namespace_per_job = true
autoscaler = {pause_pod_image = "localhost/pause:test", policy = [{idle_count = 1}]}' --set rbac.clusterWideAccess=true
job_passes "with namespace_per_job, a job gets the node, and stays default" "node default"
says "in a namespace of its own" "system:serviceaccount:ci-job-$job:default" job_log
doctor_foresaw gitlab-runner
record namespace-per-job

pause_pods=(kubectl --namespace gitlab-runner get pods --selector runner.gitlab.com/pause-pod=true)
wait_for 60 "a pause pod runs" "${pause_pods[@]/#get/wait}" --for condition=Ready --timeout 0
expect "on the tainted node, with its own account" "node default" \
  "$("${pause_pods[@]}" --output 'jsonpath={.items[0].spec.nodeName} {.items[0].spec.serviceAccountName}')"
record_pod pause-pod runner.gitlab.com/pause-pod true

remove_runner gitlab-runner
kubectl --namespace gitlab-runner delete deployments --selector runner.gitlab.com/pause-pod=true >/dev/null
kubectl delete clusterrole,clusterrolebinding runner-extras >/dev/null
