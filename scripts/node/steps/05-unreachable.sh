# shellcheck shell=bash disable=SC2154 # Sourced by prove.sh.
# When the API server cannot reach the webhook, pods start, an Event says so, and the remedies in
# docs/install.md restore enforcement.

warned_of() {
  gate get events --field-selector type=Warning,reason=WebhookUnreachable --output 'jsonpath={.items[*].message}' |
    grep --fixed-strings "$1"
}

# fails_open NAME REMEDY
fails_open() {
  wait_for 60 "the gauge says unreachable" reachable 0
  wait_for 30 "a WebhookUnreachable Event names $2" warned_of "$2"
  refused "so does doctor" "$2" "$images/runner-gate" doctor
  local missed
  missed=$(missed_calls)
  intruder_pod "$1" | kubectl create --filename - >/dev/null
  wait_for 60 "pods still start, even an intruder" kubectl wait "pod/$1" --for condition=Ready --timeout 0
  (($(missed_calls) > missed)) || fail "the API server did not count the missed calls"
  kubectl delete "pod/$1" >/dev/null
}

recovers() {
  wait_for 60 "$1 restores enforcement" enforcing
  wait_for 60 "the gauge says reachable" reachable 1
}

say "dropping the API server's packets to the Service"
gate delete events --all >/dev/null
service_ip=$(gate get "service/$name" --output 'jsonpath={.spec.clusterIP}')
iptables --table raw --insert OUTPUT --destination "$service_ip" --jump DROP
fails_open no-service webhook.url
deploy --set "service.type=NodePort,service.nodePort=30443,webhook.url=https://$node_ip:30443"
recovers webhook.url
iptables --table raw --delete OUTPUT --destination "$service_ip" --jump DROP

deploy
recovers "going back to the Service"

say "dropping the API server's packets to the pods' webhook port"
gate delete events --all >/dev/null
to_pods=(OUTPUT --destination "$pod_range" --protocol tcp --dport 10250 --jump DROP)
iptables --insert "${to_pods[@]}"
fails_open no-pod-network hostNetwork.enabled
kubectl label namespace "$namespace" --overwrite pod-security.kubernetes.io/enforce=privileged >/dev/null
deploy --set hostNetwork.enabled=true,replicas=1
recovers hostNetwork.enabled
iptables --delete "${to_pods[@]}"
