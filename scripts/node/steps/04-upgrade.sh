# shellcheck shell=bash disable=SC2154 # Sourced by prove.sh.
# Under steady pod creation, a changed policy and a rolling restart miss no pod.

admin_token=$(jq --raw-output '.users[0].user.token' "$KUBECONFIG")
runner_token=$(kubectl --namespace gitlab-runner create token gitlab-runner)

# post NAMESPACE TOKEN: prints the answer as one line. curl starts far faster than kubectl.
post() {
  curl --silent --show-error --max-time 30 --noproxy '*' --cacert "$state/ca.crt" --oauth2-bearer "$2" \
    --json @- "https://$node_ip:6443/api/v1/namespaces/$1/pods?pretty=false"
}

# The pods are stored, but left to a scheduler that does not exist, since the node is small.
create_steadily() {
  local i pod
  for ((i = 0; i < 5000; i++)); do
    [[ ! -e $state/stop ]] || return 0
    pod=$(job_pod "load$i")
    post gitlab-runner "$runner_token" <<<"${pod/'"restartPolicy"'/'"schedulerName": "none", "restartPolicy"'}" >>"$state/jobs"
    intruder_pod "load$i" | post default "$admin_token" >>"$state/intruders"
    sleep 0.03
  done
  fail "the load ended before the rollouts did"
}

missed_before=$(missed_calls)
create_steadily &
load=$!
wait_for 30 "pods are being created" test -s "$state/intruders"

{
  echo policy:
  sed 's/^/  /' manifests/chart/default-pools.yaml
  echo '        tolerations: ["spot=true:NoSchedule"]'
} >"$state/changed.yaml"
deploy --values "$state/changed.yaml"
gate rollout restart "deployment/$name" >/dev/null
wait_for 120 "the restart is complete" rolled_out

touch "$state/stop"
wait "$load"
sent=$(jq --slurp length "$state/jobs")
expect "all $sent job pods were injected" "$sent" \
  "$(jq --slurp 'map(select(.spec.serviceAccountName == "ci-job" and .metadata.labels["runner-gate/pool"] == "ci")) | length' "$state/jobs")"
expect "all $sent intruders were rejected" "$sent" \
  "$(jq --slurp 'map(select(.code == 403 and (.message | contains("runner-gate: ")))) | length' "$state/intruders")"
expect "the API server missed no call" "$missed_before" "$(missed_calls)"
expect "the first job got the old policy and the last the new" "[false,true]" \
  "$(jq --slurp --compact-output '[first, last | any(.spec.tolerations[]; .key == "spot")]' "$state/jobs")"
kubectl delete --raw /api/v1/namespaces/gitlab-runner/pods >/dev/null

installation() {
  gate get "configmap/$name-policy" "deployment/$name" --output json | jq '[.items[] | .data, .spec]'
  kubectl get validatingadmissionpolicybindings --output json | jq '[.items[].spec]'
}
before=$(installation)
echo 'policy: {backstop: true, pools: [{name: ci, runners: [{namespace: a, serviceAccount: a}], nodes: {placement: require}}]}' \
  >"$state/broken.yaml"
refused "a policy that only the server refuses fails the upgrade, with its error" "nodes.label" \
  helm upgrade "$release" "$state"/runner-gate-*.tgz --namespace "$namespace" \
  --values scripts/node/values.yaml --values "$state/broken.yaml" --wait --timeout 60s
expect "and changes nothing" "$before" "$(installation)"
gate delete pods --selector app.kubernetes.io/name=runner-gate >/dev/null
wait_for 120 "so restarted replicas start" rolled_out
wait_for 30 "and enforce" enforcing
