# shellcheck shell=bash disable=SC2154 # Sourced by prove.sh.
# Uninstalling leaves nothing, with the pods up or down.

gate get "secret/$name-tls" "lease/$name" >/dev/null
refused "the ledger has outlived every rollout" "project 1: " "$images/runner-gate" report
helm uninstall "$release" --namespace "$namespace" >/dev/null
wait_for 90 "nothing is left after an uninstall with the pods up" nothing_is_left

kubectl label namespace "$namespace" --overwrite pod-security.kubernetes.io/enforce=restricted >/dev/null
deploy --set policy.backstop=true
wait_for 30 "a second install enforces" enforcing
gate scale "deployment/$name" --replicas 0 >/dev/null
gate wait pods --selector app.kubernetes.io/name=runner-gate --for delete --timeout 60s >/dev/null
refused "the backstop rejects with the pods down" "$name-backstop" \
  kubectl create --dry-run=server --filename - <<<"$(intruder_pod intruder)"
helm uninstall "$release" --namespace "$namespace" >/dev/null
wait_for 90 "nothing is left after an uninstall with the pods down" nothing_is_left
