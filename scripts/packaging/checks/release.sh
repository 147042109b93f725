# shellcheck shell=bash disable=SC2154 # Sourced by check-packaging.sh.
# One version everywhere, and what a tag would publish.

version=$(scripts/version.sh)
expect "the chart has Cargo.toml's version" "$version $version" \
  "$(yq --raw-output '"\(.version) \(.appVersion)"' manifests/chart/Chart.yaml)"
expect "so do the examples and the install guide" "$version" \
  "$(grep -ohP '(tag: v|targetRevision: v|/runner-gate:)\K[0-9][^\s"]*' examples/deploy/* docs/*.md | sort -u)"

images() { yq --raw-output 'select(.kind == "Deployment").spec.template.spec.containers[].image'; }
repository=registry.example.com:5000/team/runner-gate
scripts/package-binary.sh linux amd64 "$(binary)" "$scratch/dist"
DOWNLOAD_URL=https://example.com/releases/download scripts/package-release.sh "v$version" "$repository" "$scratch/dist"
expect "a release has a checksum for each of its four files" 4 "$(cd "$scratch/dist" && sha256sum --check SHA256SUMS | wc -l)"
archive=$scratch/dist/$(yq --raw-output '.spec.platforms[0].uri | split("/")[-1]' "$scratch/dist/krew.yaml")
expect "krew's is that of the archive" "$(sha256sum "$archive" | cut -c -64)" \
  "$(yq --raw-output '.spec.platforms[0].sha256' "$scratch/dist/krew.yaml")"
tar --extract --file "$archive" --directory "$scratch" runner-gate
ln -s "$scratch/runner-gate" "$scratch/bin/kubectl-runner_gate"
expect "its binary works as a plugin of kubectl" "runner-gate $version" "$("$(scripts/tool.sh kubectl)" runner-gate --version)"
expect "a release's install.yaml names its image" "$repository:$version" "$(images <"$scratch/dist/install.yaml")"
expect "so does its chart" "$repository:$version" \
  "$(helm template gate "$scratch/dist/runner-gate-$version.tgz" --kube-version 1.30.0 | images)"
refused "another tag is refused" "does not match" scripts/package-release.sh "v$version.1" "$repository" "$scratch/dist"

passes hadolint hadolint Dockerfile
passes oxlint "$scratch/node_modules/.bin/oxlint" --deny-warnings scripts/packaging/*.mjs
passes ruff ruff check --no-cache --line-length 120 --select E,F,W,B,UP,I,ANN scripts
passes mypy mypy --strict --cache-dir "$scratch/mypy" scripts/live/gitlab.py
passes actionlint actionlint .github/workflows/*.yml
passes "dependabot.yml matches its schema" check-jsonschema --builtin-schema vendor.dependabot .github/dependabot.yml

passes "git ignores keys in certs/" git check-ignore certs/tls.key
expect "no private key is committed" "" "$(git grep --files-with-matches -E '^-+BEGIN [A-Z ]*PRIVATE KEY-+$')"
