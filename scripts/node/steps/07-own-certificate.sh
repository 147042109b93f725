# shellcheck shell=bash disable=SC2154 # Sourced by prove.sh.
# The commands in certs/README.md.

"$images/runner-gate" certs --dir "$state/certs" --namespace "$namespace" --name "$name" >/dev/null
gate create secret generic runner-gate-own-tls "--from-file=$state/certs/"{ca.crt,tls.crt,tls.key} >/dev/null
deploy --values certs/own-files.values.yaml
wait_for 30 "it enforces with a certificate from files" enforcing
expect "the API server trusts exactly that CA" "$(openssl x509 -in "$state/certs/ca.crt")" \
  "$(kubectl get "validatingwebhookconfiguration/$name" --output 'jsonpath={.webhooks[0].clientConfig.caBundle}' | base64 --decode)"

helm uninstall "$release" --namespace "$namespace" >/dev/null
gate delete secret runner-gate-own-tls >/dev/null
wait_for 90 "nothing is left" nothing_is_left
