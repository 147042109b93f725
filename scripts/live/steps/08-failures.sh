# shellcheck shell=bash disable=SC2154 # Sourced by run.sh.
# Makes jobs fail. explain must name each cause from the log alone, and runner-gate's Event must be in the log. Where the
# cure needs no registry, Git server or Docker daemon, its advice is then followed, and the job must pass.

start python3 scripts/live/gitlab.py 127.0.0.1 8930 "$gitlab"
use_pool "nodes: {$dedicated_nodes, placement: require}"
install_runner gitlab-runner 'poll_timeout = 20
cpu_request_overwrite_max_allowed = "500"
memory_request_overwrite_max_allowed = "1Ti"
memory_limit_overwrite_max_allowed = "1Ti"
ephemeral_storage_limit_overwrite_max_allowed = "1Gi"
node_selector_overwrite_allowed = ".*"
service_account_overwrite_allowed = "^absent$"
resource_availability_check_max_attempts = 0
allowed_pull_policies = ["never", "if-not-present"]
pull_policy = "if-not-present"'
declare -A failing=()

# will_fail CAUSE [JOB_ARGUMENT...]: starts the job, beside any others.
will_fail() {
  submit_job "${@:2}"
  failing[$1]=$job
}

# explained [CAUSE...]: waits for the jobs. Those named must also have been told why in their own log.
explained() {
  local cause last=$job
  for cause in "${!failing[@]}"; do
    job=${failing[$cause]}
    finish_job
    record_log "failed-${cause/\//.}"
    expect "explain finds $cause" "$cause" \
      "$(KUBECONFIG=/dev/null runner-gate explain --output json --log "$gitlab/$job.log" | jq --raw-output '.causes[0].id')"
    [[ " $* " != *" $cause "* ]] || says "and its log has runner-gate's Event" "from the cluster: runner-gate" job_log
  done
  job=$last failing=()
}

# cured WHAT [JOB_ARGUMENT...]
cured() {
  run_job "${@:2}"
  expect "the job passes $1" success "$result"
}
# counted CAUSE: the server has counted a job that failed so.
counted() {
  local pod
  pod=$(kubectl --namespace runner-gate get pods --output 'jsonpath={.items[0].metadata.name}')
  kubectl get --raw "/api/v1/namespaces/runner-gate/pods/$pod:8080/proxy/metrics" | grep "job_failures_total.*\"$1\"} [1-9]"
}

pod_of_job() {
  kubectl --namespace gitlab-runner get pods --output json |
    jq --raw-output --exit-status --arg id "$job" '.items[].metadata | select(.annotations["job.runner.gitlab.com/id"] == $id).name'
}
is_sleeping() { job_log | grep --quiet '\$ sleep'; }

will_fail unschedulable/too_large KUBERNETES_CPU_REQUEST=400
waiting=$job
will_fail unschedulable/selector KUBERNETES_NODE_SELECTOR_DISK=disk=none
will_fail no_shell "image=$gate_image:$(scripts/version.sh)"
will_fail cannot_pull/name image=localhost:8930/404/app:1
will_fail cannot_pull/credentials image=localhost:8930/403/app:1
will_fail cannot_pull/rate_limit image=localhost:8930/429/app:1
will_fail cannot_pull/platform image=localhost:8930/200/app:1
will_fail cannot_pull/certificate "image=$node_ip:6443/app:1"
will_fail cannot_pull/network image=localhost:1/app:1
will_fail cannot_pull/policy image=localhost/absent:1 pull=never
will_fail overwrite_refused KUBERNETES_MEMORY_LIMIT=2Ti
will_fail account_missing KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=absent
explained unschedulable/{too_large,selector} no_shell cannot_pull/name
says "the Event has the figures" "it needs 400 CPU, and the largest node" cat "$gitlab/$waiting.log"
wait_for 30 "failed pulls are counted" counted cannot_pull
cured "with a lower request and limit, a label that a node has, and an image with a shell and no pull_policy" \
  KUBERNETES_CPU_REQUEST=500m KUBERNETES_MEMORY_LIMIT=1Gi KUBERNETES_NODE_SELECTOR_OS=kubernetes.io/os=linux image=alpine:3
kubectl --namespace gitlab-runner create serviceaccount absent >/dev/null
cured "once its account exists" KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=absent

# A kubelet pulls one image at a time, so this pull, which hangs, comes after the others.
iptables --table raw --insert OUTPUT --protocol tcp --dport 2 --jump DROP
will_fail slow_start image=localhost:2/app:1
will_fail evicted/disk_limit KUBERNETES_EPHEMERAL_STORAGE_LIMIT=5Mi script='head -c 20000000 /dev/zero >big' script='sleep 80'
will_fail script_failed script='echo Evicted OOMKilled ErrImagePull' script='ls /absent'
will_fail docker_daemon DOCKER_HOST=tcp://localhost:2375 script='docker ps'
will_fail docker_daemon/tls "DOCKER_HOST=tcp://$node_ip:6443" script='docker ps'
will_fail job_timeout timeout=12 script='sleep 80'
will_fail clone/dns GIT_STRATEGY=clone
will_fail clone/network GIT_STRATEGY=clone "host=$node_ip:1"
will_fail clone/certificate GIT_STRATEGY=clone "host=$node_ip:6443"
will_fail evicted/drain script='sleep 80'
wait_for 60 "the job runs" is_sleeping
kubectl create --raw "/api/v1/namespaces/gitlab-runner/pods/$(pod_of_job)/eviction" --filename - >/dev/null \
  <<<"{\"apiVersion\": \"policy/v1\", \"kind\": \"Eviction\", \"metadata\": {\"name\": \"$(pod_of_job)\"}}"
explained evicted/drain
cured "with a higher storage limit and timeout" KUBERNETES_EPHEMERAL_STORAGE_LIMIT=500Mi timeout=60 \
  script='head -c 20000000 /dev/zero >big' script='sleep 20'
run_job image=localhost:2/app:1 FF_PRINT_POD_EVENTS=true
says "with the Events that explain asks for, it is sure" "Cause: The job had a node, which was still pulling localhost:2/app:1" \
  runner-gate explain --log "$gitlab/$job.log"

# On cgroup v1 the kill may leave no mark on the pod, and the cause is then only likely.
hungry='script=head -c 100000000 /dev/zero | tail >/dev/null'
run_job KUBERNETES_MEMORY_LIMIT=64Mi "$hungry"
says "explain finds a memory kill" '"cause": "out_of_memory"' runner-gate explain --output json --log "$gitlab/$job.log"

cured "with a higher memory limit" KUBERNETES_MEMORY_LIMIT=1Gi "$hungry"

will_fail container_died script='sleep 80'
wait_for 60 "the job runs" is_sleeping
helper=$(kubectl --namespace gitlab-runner get pod "$(pod_of_job)" --output json |
  jq --raw-output '.status.containerStatuses[] | select(.name == "helper").containerID | ltrimstr("containerd://")')
on_node node tasks kill --all --signal KILL "$helper"
explained

# The job takes more than half of what the node has, and so does a pod of higher priority.
most=$(kubectl get node node --output json | jq '.status.allocatable.memory | rtrimstr("Ki") | tonumber * 0.6 | floor')Ki
will_fail preempted "KUBERNETES_MEMORY_REQUEST=$most" "KUBERNETES_MEMORY_LIMIT=$most" script='sleep 80'
wait_for 60 "the job runs" is_sleeping
kubectl --namespace kube-system run urgent --image alpine:3 --overrides "$(jq --null-input --arg most "$most" '{spec: {
  priorityClassName: "system-cluster-critical", nodeSelector: {dedicated: "gitlab-runner"}, tolerations: [{operator: "Exists"}],
  containers: [{name: "a", image: "alpine:3", command: ["true"], resources: {requests: {memory: $most}}}]}}')" >/dev/null
explained preempted
kubectl --namespace kube-system delete pod urgent >/dev/null

kubectl taint nodes --all other=team:NoSchedule >/dev/null
will_fail unschedulable/taint
explained unschedulable/taint
use_pool 'nodes: {taints: ["dedicated=gitlab-runner:NoExecute", "other=team:NoSchedule"], label: dedicated=gitlab-runner}' \
  --set 'tolerations[0].key=other,tolerations[0].operator=Exists'
cured "once its pool has that taint"
kubectl taint nodes --all other- >/dev/null
use_pool "nodes: {$dedicated_nodes, placement: require}"

kubectl cordon node >/dev/null
will_fail unschedulable/cordoned
explained unschedulable/cordoned
kubectl uncordon node >/dev/null
cured "once its node is uncordoned"

# No kubelet stands behind this node, which takes no pod.
kubectl create --filename - >/dev/null <<'YAML'
apiVersion: v1
kind: Node
metadata: {name: full, labels: {dedicated: gitlab-runner, disk: full, kubernetes.io/arch: amd64}}
status: {allocatable: {cpu: "64", memory: 256Gi, pods: "0"}, conditions: [{type: Ready, status: "True"}]}
YAML
wait_for 30 "the full node is open" bash -c "kubectl get node full --output json | jq --exit-status '.spec.taints == null'"
will_fail unschedulable/pod_limit KUBERNETES_NODE_SELECTOR_DISK=disk=full
explained unschedulable/pod_limit
kubectl delete node full >/dev/null

will_fail node_lost script='sleep 80'
wait_for 60 "the job runs" is_sleeping
kubectl taint node node lost=true:NoExecute >/dev/null
explained
kubectl taint node node lost- >/dev/null

# refused_while CAUSE TEXT_OF_A_REFUSAL: with the object on standard input in place.
refused_while() {
  kubectl --namespace gitlab-runner create --filename - --output json >"$state/obstacle.json"
  wait_for 30 "the API server refuses pods" is_refused "$2"
  will_fail "$1" KUBERNETES_CPU_REQUEST=200m
  explained
  kubectl delete --filename "$state/obstacle.json" >/dev/null
  wait_for 30 "the API server admits pods again" is_refused created
  cured "once that is lifted" KUBERNETES_CPU_REQUEST=200m
}
is_refused() {
  { kubectl --namespace gitlab-runner run probe --image alpine:3 --labels pod=probe --dry-run=server --overrides \
    '{"spec": {"containers": [{"name": "a", "image": "a", "resources": {"requests": {"cpu": "200m"}}}]}}' || true; } 2>&1 | grep "$1"
}
# webhook URL: one that fails closed for job pods.
webhook() {
  jq --null-input --arg url "$1" '{apiVersion: "admissionregistration.k8s.io/v1", kind: "ValidatingWebhookConfiguration",
    metadata: {name: "other"}, webhooks: [{name: "pods.example.com", clientConfig: {url: $url}, timeoutSeconds: 1,
      sideEffects: "None", admissionReviewVersions: ["v1"], objectSelector: {matchExpressions: [{key: "pod", operator: "Exists"}]},
      rules: [{apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["pods"]}]}]}'
}
refused_while quota 'exceeded quota' <<<'{"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}}'
refused_while limit_range 'cpu' <<<'{"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "small"},
  "spec": {"limits": [{"type": "Container", "max": {"cpu": "100m"}}]}}'
kubectl create --filename - >/dev/null <<<'{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy",
  "metadata": {"name": "other"}, "spec": {"validations": [{"expression": "false"}],
    "matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]}}}'
refused_while rejected denied <<<'{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicyBinding",
  "metadata": {"name": "other"}, "spec": {"policyName": "other", "validationActions": ["Deny"]}}'
kubectl delete validatingadmissionpolicy other >/dev/null
refused_while webhook_unreachable refused < <(webhook https://127.0.0.1:1)
refused_while webhook_slow 'failed calling.*\(deadline\|imeout\)' < <(webhook https://127.0.0.1:2)
iptables --table raw --delete OUTPUT --protocol tcp --dport 2 --jump DROP

kubectl label namespace gitlab-runner pod-security.kubernetes.io/enforce=restricted &>/dev/null
wait_for 30 "Pod Security refuses pods" is_refused PodSecurity
will_fail pod_security
explained
kubectl label namespace gitlab-runner pod-security.kubernetes.io/enforce- >/dev/null
wait_for 30 "the API server admits pods again" is_refused created
cured "without that label"

says "doctor says that the runner shows Events" "ok: these runners show why" doctor_lines "job log"

install_runner gitlab-runner 'poll_timeout = 10
[[runners.kubernetes.volumes.pvc]]
name = "absent"
mount_path = "/cache"'
will_fail unschedulable/volume
explained unschedulable/volume
# With a host of its own, the runner no longer takes the CA from its pod.
install_runner gitlab-runner "host = \"https://$node_ip:6443\""
will_fail manager_credentials
explained
install_runner gitlab-runner 'memory_limit = "64Mi"'
cured "without that host, and without the volume"

run_job KUBERNETES_MEMORY_LIMIT=1Gi "$hungry"
says "a default runner ignores a higher limit, as explain warns" "memory_limit_overwrite_max_allowed" \
  runner-gate explain --log "$gitlab/$job.log"
