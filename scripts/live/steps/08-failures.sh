# shellcheck shell=bash disable=SC2154 # Sourced by run.sh.
# Makes jobs fail. explain must name each cause from the log alone, and runner-gate's Event must be in the log.

start python3 scripts/live/gitlab.py 127.0.0.1 8930 "$gitlab"
use_pool "nodes: {$dedicated_nodes, placement: require}"
install_runner gitlab-runner 'poll_timeout = 20
cpu_request_overwrite_max_allowed = "500"
memory_limit_overwrite_max_allowed = "1Gi"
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

pod_of_job() {
  kubectl --namespace gitlab-runner get pods --output json |
    jq --raw-output --exit-status --arg id "$job" '.items[].metadata | select(.annotations["job.runner.gitlab.com/id"] == $id).name'
}
is_sleeping() { job_log | grep --quiet '\$ sleep'; }

will_fail unschedulable/requests KUBERNETES_CPU_REQUEST=400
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
will_fail overwrite_refused KUBERNETES_MEMORY_LIMIT=2Gi
will_fail account_missing KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=absent
explained unschedulable/{requests,selector} no_shell cannot_pull/name
says "the Event names the rule that runner-gate added" "policy adds the node selector dedicated=gitlab-runner" cat "$gitlab/$waiting.log"

will_fail evicted/disk_limit KUBERNETES_EPHEMERAL_STORAGE_LIMIT=5Mi script='head -c 20000000 /dev/zero >big' script='sleep 80'
will_fail script_failed script='echo Evicted OOMKilled ErrImagePull' script='ls /absent'
will_fail job_timeout timeout=12 script='sleep 80'
will_fail clone/dns GIT_STRATEGY=clone
will_fail clone/network GIT_STRATEGY=clone "host=$node_ip:1"
will_fail clone/certificate GIT_STRATEGY=clone "host=$node_ip:6443"
will_fail evicted/drain script='sleep 80'
wait_for 60 "the job runs" is_sleeping
kubectl create --raw "/api/v1/namespaces/gitlab-runner/pods/$(pod_of_job)/eviction" --filename - >/dev/null \
  <<<"{\"apiVersion\": \"policy/v1\", \"kind\": \"Eviction\", \"metadata\": {\"name\": \"$(pod_of_job)\"}}"
explained evicted/drain

# On cgroup v1 the kill may leave no mark on the pod, and the cause is then only likely.
run_job KUBERNETES_MEMORY_LIMIT=64Mi script='tail /dev/zero'
says "explain finds a memory kill" '"cause": "out_of_memory"' runner-gate explain --output json --log "$gitlab/$job.log"

will_fail node_lost script='sleep 80'
wait_for 60 "the job runs" is_sleeping
kubectl taint node node lost=true:NoExecute >/dev/null
explained
kubectl taint node node lost- >/dev/null

# refused_while CAUSE TEXT_OF_A_REFUSAL: with the object on standard input in place.
refused_while() {
  kubectl --namespace gitlab-runner create --filename - --output json >"$state/obstacle.json"
  wait_for 30 "the API server refuses pods" is_refused "$2"
  will_fail "$1" KUBERNETES_CPU_REQUEST=2
  explained
  kubectl delete --filename "$state/obstacle.json" >/dev/null
}
is_refused() {
  { kubectl --namespace gitlab-runner run probe --image alpine:3 --labels pod=probe --dry-run=server --overrides \
    '{"spec": {"containers": [{"name": "a", "image": "a", "resources": {"requests": {"cpu": "2"}}}]}}' || true; } 2>&1 | grep "$1"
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
  "spec": {"limits": [{"type": "Container", "max": {"cpu": "1"}}]}}'
refused_while webhook_unreachable refused < <(webhook https://127.0.0.1:1)
iptables --table raw --insert OUTPUT --protocol tcp --dport 2 --jump DROP
refused_while webhook_slow 'failed calling.*\(deadline\|imeout\)' < <(webhook https://127.0.0.1:2)
iptables --table raw --delete OUTPUT --protocol tcp --dport 2 --jump DROP

kubectl label namespace gitlab-runner pod-security.kubernetes.io/enforce=restricted &>/dev/null
wait_for 30 "Pod Security refuses pods" is_refused PodSecurity
will_fail pod_security
explained
kubectl label namespace gitlab-runner pod-security.kubernetes.io/enforce- >/dev/null

says "doctor says that the runner shows Events" "ok: these runners show why" doctor_lines "job log"
