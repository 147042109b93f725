# shellcheck shell=bash disable=SC2154 # run.sh sets images, and cluster.sh sets state.
# Installs runner-gate, and asks its doctor.

gate_image=registry.example.com/runner-gate

# settled NAMESPACE DEPLOYMENT: its new pods are ready, and no pod there but a job's is on its way out.
settled() {
  kubectl --namespace "$1" rollout status "deployment/$2" --timeout 5s &&
    kubectl --namespace "$1" get pods --selector '!job.runner.gitlab.com/pod' --output json |
    jq --exit-status 'all(.items[]; .metadata.deletionTimestamp == null)'
}

# install_gate [HELM_FLAG...]: by the README's command, with one replica that stops at once.
install_gate() {
  helm upgrade --install runner-gate manifests/chart --namespace runner-gate --create-namespace --reset-values \
    --set "image.repository=$gate_image,image.architectures={amd64}" \
    --values <(echo 'policy: {mode: enforce}') --set 'replicas=1,extraArgs={--shutdown-delay=0s,--ledger-interval=1s}' "$@" >/dev/null
  wait_for 60 "runner-gate is rolled out" settled runner-gate runner-gate
  wait_for 60 "and in force" is_in_force
}

is_in_force() {
  doctor | jq --exit-status 'map(select(.check | IN("reachable", "filters", "backstop", "native injection")).status)
    | debug | length >= 4 and all(. == "ok")'
}

# use_policy FILE [HELM_FLAG...]
use_policy() {
  { echo policy: && sed 's/^/  /' "$1"; } >"$state/gate-values.yaml"
  install_gate --values "$state/gate-values.yaml" "${@:2}"
}

# use_pool YAML [HELM_FLAG...]: the default runner, in a pool with these further keys.
use_pool() {
  echo "pools: [{name: ci, runners: [{namespace: gitlab-runner, serviceAccount: '*gitlab-runner*'}], $1}]" >"$state/pool.yaml"
  use_policy "$state/pool.yaml" "${@:2}"
}

# shellcheck disable=SC2034 # The other files of the suite use it.
dedicated_nodes='taints: ["dedicated=gitlab-runner:NoExecute"], label: dedicated=gitlab-runner'

stop_gate() {
  kubectl --namespace runner-gate scale deployment/runner-gate --replicas 0 >/dev/null
  kubectl --namespace runner-gate wait pods --all --for delete --timeout 60s >/dev/null
}

start_gate() {
  kubectl --namespace runner-gate scale deployment/runner-gate --replicas 1 >/dev/null
  wait_for 60 "the server is back" is_in_force
}

remove_gate() { helm uninstall runner-gate --namespace runner-gate --ignore-not-found --wait >/dev/null; }

# doctor [FLAG...]: its checks as a JSON list, whether or not they pass.
doctor() { { runner-gate doctor --output json "$@" || true; } | jq .checks; }

# doctor_lines CHECK [FLAG...]: "STATUS: MESSAGE. REMEDY" for each line of that check.
doctor_lines() {
  doctor "${@:2}" | jq --raw-output --arg check "$1" '.[] | select(.check == $check) | "\(.status): \(.message). \(.remedy // "")"'
}

# says WHAT TEXT COMMAND...: its output must hold the text, whatever its exit status.
says() {
  local output
  output=$("${@:3}" 2>&1) || true
  [[ $output == *"$2"* ]] || fail "$1: expected '$2' in"$'\n'"$output"
  say "ok: $1"
}
