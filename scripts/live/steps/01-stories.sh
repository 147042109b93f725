# shellcheck shell=bash disable=SC2154 # Sourced by run.sh.
# The four faults that runner-gate is for, each without it and with it.

remove_gate
install_runner gitlab-runner 'poll_timeout = 15'
job_passes "without runner-gate, a job misses the tainted node" "general default"
job_fails "and its kubectl step is Forbidden" 'User "system:serviceaccount:gitlab-runner:default" cannot list resource "pods"' \
  script='kubectl get pods --namespace ci-sandbox'
record_log failed-job_forbidden

install_gate
job_passes "with it, the job reaches the tainted node and the step passes" "node ci-job" script='kubectl get pods --namespace ci-sandbox'
doctor_foresaw gitlab-runner
record default-policy
job_passes "so does a job with a service" "node ci-job" service=alpine:3 \
  script='timeout 20 sh -c "until wget -qO- http://web:8080; do sleep 0.2; done"'
says "which it reaches" "01O the service answers" job_log
record services

service_ip=$(kubectl --namespace runner-gate get service/runner-gate --output 'jsonpath={.spec.clusterIP}')
to_webhook=(OUTPUT --table raw --destination "$service_ip" --jump DROP)
iptables --insert "${to_webhook[@]}"
job_passes "while the webhook is unreachable, a job still runs" "general default"
doctor_foresaw gitlab-runner
iptables --delete "${to_webhook[@]}"

# No kubelet stands behind this node, so a job that gets it never starts. The scheduler prefers it to the real one.
kubectl create --filename - >/dev/null <<'YAML'
apiVersion: v1
kind: Node
metadata:
  name: arm
  labels: {kubernetes.io/arch: arm64, kubernetes.io/os: linux, kubernetes.io/hostname: arm}
status:
  allocatable: {cpu: "64", memory: 256Gi, pods: "110"}
  capacity: {cpu: "64", memory: 256Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
YAML
wait_for 30 "an arm64 node is open" bash -c "kubectl get node arm --output json | jq --exit-status '.spec.taints == null'"
kubectl taint node general busy=true:PreferNoSchedule >/dev/null
on_amd64=(--set-json 'nodeSelector={"kubernetes.io/arch": "amd64"}')

use_policy examples/policies/mixed-architectures.yaml --set policy.mode=audit
job_fails "an x86_64 helper that is left alone lands on arm64" "to arm" FF_PRINT_POD_EVENTS=true
says "as doctor warns" "could land on arm, where its helper image cannot run" doctor_lines runners
kubectl --namespace gitlab-runner delete pods --field-selector spec.nodeName=arm --force &>/dev/null

use_policy examples/policies/mixed-architectures.yaml
job_passes "injected, it keeps to amd64" "general default"
doctor_foresaw gitlab-runner

use_pool 'jobs: {arch: arm64}'
job_passes "the helper wins over jobs.arch" "general default"
record helper-over-policy
says "and doctor says so" "helper_image" doctor_lines runners

use_policy examples/policies/mixed-architectures.yaml
install_runner gitlab-runner "poll_timeout = 4
helper_image = \"$helper_image:arm64-v$runner_version\"" "${on_amd64[@]}"
kubectl taint node general busy- >/dev/null
kubectl taint node arm busy=true:PreferNoSchedule >/dev/null
job_fails "an arm64 helper takes its job to arm64" "to arm" FF_PRINT_POD_EVENTS=true
record_pod arm64-helper job.runner.gitlab.com/id "$job"
kubectl --namespace gitlab-runner delete pods --field-selector spec.nodeName=arm --force &>/dev/null
kubectl delete node arm >/dev/null
