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

helm show values manifests/chart | sed 's/^\( *\)arch: amd64$/&\n\1tolerations: ["spot=true:NoSchedule"]/' >"$state/changed.yaml"
deploy --values "$state/changed.yaml" --values scripts/node/values.yaml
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

refused "a broken policy fails the upgrade" "UPGRADE FAILED" \
  helm upgrade "$release" "$state"/runner-gate-*.tgz --namespace "$namespace" --reuse-values \
  --set 'policy.exempt.namespaces={Enforced}' --wait --timeout 10s
names_the_mistake() { gate logs --selector app.kubernetes.io/name=runner-gate --tail -1 | grep Enforced; }
wait_for 30 "the new pod's log names the mistake" names_the_mistake
passes "while the old replicas go on enforcing" enforcing
helm rollback "$release" --namespace "$namespace" >/dev/null
wait_for 120 "the rollback is complete" rolled_out
