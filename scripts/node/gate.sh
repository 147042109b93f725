# shellcheck shell=bash disable=SC2154 # cluster.sh sets state.
# What the steps do with runner-gate: install it, send it pods, and see what it left behind.

# Not the defaults, to show that any names work. The install.yaml step covers those.
release=ci
name=ci-runner-gate
namespace=platform
runner=system:serviceaccount:gitlab-runner:gitlab-runner

gate() { kubectl --namespace "$namespace" "$@"; }

jobs_namespace() { kubectl --namespace gitlab-runner "$@"; }
token_inside() { jobs_namespace exec "$1" -- cat /var/run/secrets/kubernetes.io/serviceaccount/token; }
account_inside() { kubectl --token "$(token_inside "$1")" auth whoami --output 'jsonpath={.status.userInfo.username}'; }

# deploy [HELM_FLAG...]: installs or upgrades, and waits until the old pods have gone.
deploy() {
  helm upgrade --install "$release" "$state"/runner-gate-*.tgz --namespace "$namespace" \
    --values scripts/node/values.yaml --wait --timeout 120s "$@" >/dev/null
  wait_for 120 "the rollout is complete" rolled_out
}

rolled_out() {
  gate rollout status "deployment/$name" --timeout 5s &&
    gate get pods --selector app.kubernetes.io/name=runner-gate --output json |
    jq --exit-status 'all(.items[]; .metadata.deletionTimestamp == null)'
}

# job_pod SUFFIX: as GitLab Runner 17.9 makes them, with nothing about nodes or accounts.
job_pod() {
  cat <<JSON
{"apiVersion": "v1", "kind": "Pod",
 "metadata": {"name": "runner-abc12345-project-1-concurrent-0-$1", "namespace": "gitlab-runner",
   "labels": {"pod": "runner-abc12345-project-1-concurrent-0", "project.runner.gitlab.com/id": "1",
     "job.runner.gitlab.com/pod": "runner-abc12345-project-1-concurrent-0"},
   "annotations": {"job.runner.gitlab.com/url": "https://gitlab.example.com/group/app/-/jobs/1"}},
 "spec": {"restartPolicy": "Never", "affinity": {}, "containers": [
   {"name": "build", "image": "localhost/job:test", "env": [{"name": "CI_JOB_ID", "value": "1"}]}]}}
JSON
}

# intruder_pod NAME: not a job, but it tolerates the pool's taint.
intruder_pod() {
  cat <<JSON
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "$1", "namespace": "default"},
 "spec": {"containers": [{"name": "app", "image": "localhost/job:test"}],
   "tolerations": [{"key": "dedicated", "value": "gitlab-runner", "effect": "NoExecute"}]}}
JSON
}

job_is_injected() {
  job_pod dry | kubectl create --as "$runner" --dry-run=server --filename - --output json |
    jq --exit-status '.metadata.labels["runner-gate/pool"] == "ci" and .spec.serviceAccountName == "ci-job"'
}

intruder_is_rejected() {
  local answer
  answer=$(intruder_pod dry | kubectl create --dry-run=server --filename - 2>&1) || true
  echo "$answer"
  [[ $answer == *Forbidden*"denied the request: runner-gate: "* ]]
}

enforcing() { job_is_injected && intruder_is_rejected; }

# The metrics of every replica.
metrics() {
  local pod
  for pod in $(gate get pods --selector app.kubernetes.io/name=runner-gate --output json |
    jq --raw-output '.items[] | "\(.metadata.name):\(.spec.containers[0].ports[] | select(.name == "admin").containerPort)"'); do
    kubectl get --raw "/api/v1/namespaces/$namespace/pods/$pod/proxy/metrics"
  done
}

# reachable 0|1: what every replica's self-check must say.
reachable() { [[ $(metrics | awk '$1 == "runner_gate_reachable" { print $2 + 0 }' | sort -u) == "$1" ]]; }

# How many times the API server gave up on a call about a pod.
missed_calls() {
  kubectl get --raw /metrics |
    awk '/^apiserver_admission_webhook_fail_open_count.*"(inject|guard)\./ { n += $2 } END { print n + 0 }'
}

# Every object but the control plane's own, and Events, which expire by themselves.
inventory() {
  local kinds
  kinds=$(kubectl api-resources --verbs list --output name | grep -v -e '^events' -e ^componentstatuses | paste -sd,)
  kubectl get "$kinds" --all-namespaces --no-headers 2>/dev/null \
    --output custom-columns=:.kind,:.metadata.namespace,:.metadata.name |
    awk '$2 != "kube-system" && $2 != "kube-node-lease" { $1 = $1; print }' | sort
}

remember_inventory() {
  inventory >"$state/inventory"
  grep -q '^Node ' "$state/inventory" || fail "the inventory is incomplete"
}

nothing_is_left() { inventory | diff "$state/inventory" -; }
