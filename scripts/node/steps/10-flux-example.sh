# shellcheck shell=bash disable=SC2154 # Sourced by prove.sh.
# The API server judges the Flux example against Flux's own CRDs. No Flux controller runs.

flux install --export --components source-controller,helm-controller |
  kubectl create --dry-run=client --filename - --output json |
  jq 'select(.kind == "CustomResourceDefinition" or .kind == "Namespace")' |
  kubectl create --filename - >/dev/null
wait_for 30 "the Flux example is valid" \
  kubectl create --dry-run=server --validate=strict --warnings-as-errors --filename examples/deploy/flux.yaml
