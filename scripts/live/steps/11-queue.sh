# shellcheck shell=bash disable=SC2154 # Sourced by run.sh.
# A manager is killed, its two job pods keep the pool full, and six new jobs wait. status must name those two alone.

use_pool "nodes: {$dedicated_nodes, placement: require}"
install_runner gitlab-runner 'cpu_request_overwrite_max_allowed = "500"'
install_runner gitlab-runner-other
millis=$(kubectl get node node --output json | jq '.status.allocatable.cpu | tonumber * 1000')

queue() { { runner-gate status --output json || true; } | jq --exit-status --compact-output "$1"; }
pods_of_jobs() {
  kubectl --namespace gitlab-runner get pods --output json | jq --compact-output --args \
    '[.items[].metadata | select(.annotations["job.runner.gitlab.com/id"] | IN($ARGS.positional[])).name] | sort' "$@"
}
# container_of RELEASE
container_of() {
  kubectl --namespace gitlab-runner get pods --selector "app=$1" --output json |
    jq --raw-output '.items[0].status.containerStatuses[0].containerID | ltrimstr("containerd://")'
}

submit_job release=gitlab-runner-other timeout=300 script='sleep 280'
left=()
for _ in 1 2; do
  submit_job timeout=300 "KUBERNETES_CPU_REQUEST=$((millis * 45 / 100))m" script='sleep 280'
  left+=("$job")
done
wait_for 60 "three jobs run" queue '.pools[0].running == 3'
expect "and none is a leftover" "[[],[]]" "$(queue '[.leftovers, .undecided]')"

on_node general tasks kill --all --signal KILL "$(container_of gitlab-runner)"
waiting=()
for _ in 1 2 3 4 5 6; do
  submit_job "KUBERNETES_CPU_REQUEST=$((millis / 4))m"
  waiting+=("$job")
done
wait_for 90 "the manager is back, and six jobs wait" queue '.pools[0].waiting == 6 and .managersNotReady == []'
expect "status names the two leftovers, and no other pod" "$(pods_of_jobs "${left[@]}")" "$(queue '[.leftovers[].pod] | sort')"
says "and says that they fill the pool" "6 jobs need $((millis / 4))m CPU each, and node has $((millis / 10))m free. Leftover pods hold" \
  runner-gate status
runner-gate status || true

{ runner-gate status || true; } | grep 'kubectl delete' | bash -e >/dev/null
for job in "${waiting[@]}"; do
  finish_job
  expect "after the printed command, job $job runs" success "$result"
done
wait_for 30 "and all is well" runner-gate status

remove_runner gitlab-runner-other
remove_runner gitlab-runner
kubectl --namespace gitlab-runner delete pods --selector job.runner.gitlab.com/pod --now >/dev/null
remove_gate
