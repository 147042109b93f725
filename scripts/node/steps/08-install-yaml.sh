# shellcheck shell=bash disable=SC2154 # Sourced by prove.sh.
# The one-file install, unedited. It has no toleration, so the node loses its taint.

# shellcheck disable=SC2034 # gate.sh reads these.
name=runner-gate namespace=runner-gate
kubectl taint node node dedicated- >/dev/null
kubectl apply --filename manifests/install.yaml --warnings-as-errors >/dev/null
wait_for 120 "install.yaml rolls out" rolled_out
admits_and_logs() {
  intruder_pod audited | kubectl create --dry-run=server --filename - &&
    gate logs --selector app.kubernetes.io/name=runner-gate --tail=-1 | grep '"applied":false.*"name":"audited"'
}
wait_for 30 "it audits: an intruder is admitted, and the log says what was held back" admits_and_logs

passes "kubectl diff shows no drift" kubectl diff --kustomize manifests
passes "nor does it server-side" kubectl diff --server-side --field-manager gitops --filename manifests/install.yaml

sed 's/mode: audit/mode: enforce/' manifests/install.yaml >"$state/enforcing.yaml"
kubectl apply --filename "$state/enforcing.yaml" >/dev/null
gate rollout restart "deployment/$name" >/dev/null
wait_for 120 "it restarts in enforce mode" rolled_out
wait_for 30 "and enforces" enforcing
kubectl apply --filename "$state/enforcing.yaml" >/dev/null
passes "applying it again keeps it enforcing" enforcing

kubectl delete --filename manifests/install.yaml --timeout 120s >/dev/null
wait_for 90 "nothing is left" nothing_is_left
