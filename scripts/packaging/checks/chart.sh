# shellcheck shell=bash disable=SC2154 # Sourced by check-packaging.sh.
# The chart, and the two forms that are generated from it.

everything=(--set 'tls.mode=certManager,networkPolicy.enabled=true,monitoring.dashboard.enabled=true'
  --set 'monitoring.serviceMonitor.enabled=true,monitoring.prometheusRule.enabled=true')

for helm in helm3 helm4; do
  passes "$helm lint" "$helm" lint --strict --kube-version 1.30.0 manifests/chart
  passes "$helm lint, with every option" "$helm" lint --strict --kube-version 1.30.0 manifests/chart "${everything[@]}"
done
passes "install.yaml matches the chart" scripts/generate-manifests.sh --check

objects() { yq --slurp --sort-keys 'map(values) | sort_by(.kind, .metadata.name)'; }
passes "Helm 3 and 4 render the same objects" \
  diff <(HELM=helm3 render "${everything[@]}" | objects) <(render "${everything[@]}" | objects)
kustomize build manifests | objects >"$scratch/kustomized.json"
objects <manifests/install.yaml >"$scratch/install.json"
passes "kustomize builds the same objects" diff "$scratch/install.json" "$scratch/kustomized.json"

for mode in self certManager secret; do
  flags=("${everything[@]}" --set "tls.mode=$mode,tls.secretName=mine")
  render "${flags[@]}" >"$scratch/$mode.yaml"
  passes "tls.mode=$mode renders the same twice" diff "$scratch/$mode.yaml" <(render "${flags[@]}")
  expect "and holds no key and no caBundle" "" "$(grep -E 'caBundle:|kind: Secret|PRIVATE KEY' "$scratch/$mode.yaml")"
done
expect "the custom resources match their CRDs' schemas" "Certificate Issuer PrometheusRule ServiceMonitor" \
  "$(valid_custom_resources <"$scratch/certManager.yaml")"
# shellcheck disable=SC2016 # These are jq variables.
expect "cert-manager injects from the Certificate that the pods mount" true "$(yq --slurp '
  (.[] | select(.kind == "Deployment").spec.template.spec.volumes[].secret.secretName | values) as $mounted
  | (.[] | select(.spec.secretName == $mounted).metadata | "\(.namespace)/\(.name)") as $certificate
  | map(select(.webhooks).metadata.annotations["cert-manager.io/inject-ca-from"]) == [$certificate, $certificate]
' "$scratch/certManager.yaml")"

certificate_hosts() {
  render --set "tls.mode=certManager,webhook.url=$1" --show-only templates/cert-manager.yaml |
    yq --compact-output 'select(.metadata.name == "runner-gate").spec | [.dnsNames, .ipAddresses]'
}
expect "the Certificate names the Service" '[["runner-gate.runner-gate.svc"],null]' "$(certificate_hosts "")"
expect "or the URL's host" '[["gate.example.com"],null]' "$(certificate_hosts https://gate.example.com:8443)"
expect "or its address" '[null,["192.0.2.1"]]' "$(certificate_hosts https://192.0.2.1)"

pod_spec() { render "$@" --show-only templates/deployment.yaml | yq ".spec.template.spec | values"; }
expect "no user id is fixed, as OpenShift asks" "" "$(pod_spec | grep -E 'runAs(User|Group)|fsGroup')"
terms='[.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[]
  | [.matchExpressions[] | .values | join("+")] | join(" ")] | join(", ")'
expect "the pods keep to the image's architectures" amd64+arm64 \
  "$(pod_spec --set 'image.architectures={amd64,arm64}' | jq --raw-output "$terms")"
expect "in each term of your own affinity" "a amd64, b amd64" "$(pod_spec --set 'image.architectures={amd64}' --values - <<'YAML' | jq --raw-output "$terms"
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: zone, operator: In, values: [a]}]
        - matchExpressions: [{key: zone, operator: In, values: [b]}]
YAML
)"
expect "both webhook configurations take annotations, beside cert-manager's" "3 3" "$(
  render --set tls.mode=certManager,webhook.annotations.team=ci | yq 'select(.webhooks).metadata.annotations | length' | xargs
)"
aks_opt_out() { render "$@" | yq --raw-output 'select(.webhooks).metadata.annotations["admissions.enforcer/disabled"]' | xargs; }
expect "they opt out of AKS's admissions enforcer" "true true" "$(aks_opt_out)"
expect "unless told not to" "false false" "$(aks_opt_out --set-json 'webhook.annotations={"admissions.enforcer/disabled": "false"}')"

# A number, a YAML boolean, a dot and the longest name that Helm allows.
for release in 123 true my.gate "$(printf 'x%.0s' {1..53})"; do
  expect "release ${release:0:10} in namespace 456 gives valid names" true "$(
    helm template "$release" manifests/chart --namespace 456 --kube-version 1.30.0 "${everything[@]}" | yq --slurp '
      map(values) | all(.metadata.namespace | . == null or . == "456")
      and all(.[].metadata.labels[]; type == "string" and length <= 63)
      and all(.[] | select(.kind == "Service"); .metadata.name | test("^[a-z][-a-z0-9]{0,61}[a-z0-9]$"))'
  )"
done

with_pool() { echo "policy: {pools: [{name: ci, runners: [{namespace: a, serviceAccount: b}], $1}]}"; }
# Helm reads numbers as floats, and prints large ones with an exponent unless they go through toYaml.
expect "a large project id survives" "id: 123456789" \
  "$(render --values - <<<"$(with_pool 'jobs: {projects: [{id: 123456789, serviceAccount: a}]}')" | grep -o 'id: 1.*' | uniq)"
refused "the policy's schema refuses a misspelt key" taint render --values - <<<"$(with_pool 'nodes: {taint: [a]}')"
refused "and a wrong mode" mode render --set policy.mode=enforced
passes "but takes what the server takes" render --set policy.mode=Audit --values - \
  <<<"$(with_pool 'jobs: {arch: x86_64, nodeSelector: {spot: true}, projects: [{id: "7", serviceAccount: a}]}')"

refused "the schema refuses a misspelt key" replicaCount render --set replicaCount=3
mode_of() { render "$@" --show-only templates/policy.yaml | yq --raw-output '.data["policy.yaml"]' | yq --raw-output '.mode'; }
expect "with no pools of its own, an installation audits" audit "$(mode_of)"
expect "unless it is told otherwise" enforce "$(mode_of --set policy.mode=enforce)"
expect "and its own pools get no mode, which means enforce" null "$(mode_of --values - <<<"$(with_pool 'nodes: {}')")"
refused "a tag in the repository" repository render --set image.repository=registry.example.com/runner-gate:1
refused "a URL with a path" url render --set webhook.url=https://gate.example.com/mutate
refused "the kubelet's port on the host" hostNetwork render --set hostNetwork.ports.webhook=10250
refused "a Secret with no name" tls.secretName render --set tls.mode=secret

refused "a mode outside policy: is refused" "'mode' not allowed" render --set mode=audit
