# shellcheck shell=bash disable=SC2154 # Sourced by check-packaging.sh.
# examples/deploy. The node proof covers the Flux resources and the job account.

examples=examples/deploy

# deployed WHAT: the manifests on standard input must carry the examples' image and mode.
deployed() {
  expect "$1" "registry.example.com/runner-gate warn" "$(yq --slurp --raw-output '[
    (.[] | select(.kind == "Deployment").spec.template.spec.containers[].image | split(":")[0]),
    (.[] | select(.metadata.name == "runner-gate-policy").data["policy.yaml"] | capture("mode: (?<mode>\\w+)").mode)] | join(" ")')"
}

expect "the Application matches Argo CD's schema" Application "$(valid_custom_resources <"$examples/argocd.yaml")"
yq .spec.source.helm.valuesObject "$examples/argocd.yaml" | render --values - | deployed "its values render"
yq '.spec.values | values' "$examples/flux.yaml" | render --values - | deployed "the HelmRelease's values render"

expect "Flux keeps the release where the documented helm commands look" runner-gate \
  "$(yq --raw-output '.spec.storageNamespace | values' "$examples/flux.yaml")"

# The gitlab-runner release needs GitLab's chart repository, so helmfile only parses that one.
helmfile --quiet --file "$examples/helmfile.yaml" --selector name=runner-gate \
  template --skip-deps --kube-version 1.30.0 | deployed "helmfile renders its release"

expect "the runner's configuration is TOML with an S3 cache" s3 \
  "$(yq --raw-output .runners.config "$examples/gitlab-runner-values.yaml" | tomlq --raw-output '.runners[0].cache.Type')"
