# shellcheck shell=bash disable=SC2154 # Sourced by check-packaging.sh.
# The tested control planes do not serve MutatingAdmissionPolicy as v1, so Kubernetes' published schema judges that.

# matches_schema WHAT COUNT FILE: the file has that many objects, and all are valid.
matches_schema() {
  expect "$1" "$2" "$(kubernetes-validate --kubernetes-version 1.36 --strict "$3" | grep -c '^INFO .* passed')"
}

"$(binary)" export --policy src/engine/policy/default.yaml --api-version v1 >"$scratch/export.yaml"
matches_schema "the export is valid on 1.36" 16 "$scratch/export.yaml"
sed 's/reinvocationPolicy/reinvocation/' "$scratch/export.yaml" >"$scratch/misspelt.yaml"
matches_schema "and the schema can tell" 14 "$scratch/misspelt.yaml"

served=(--api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy)
render --set policy.injectNatively=true "${served[@]}" --show-only templates/injection.yaml >"$scratch/bindings.yaml"
matches_schema "so are the chart's bindings" 2 "$scratch/bindings.yaml"
expect "which need both the key and the API" "" \
  "$( (render --set policy.injectNatively=true && render "${served[@]}") | grep 'kind: MutatingAdmissionPolicy')"
