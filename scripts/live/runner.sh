# shellcheck shell=bash disable=SC2154 # run.sh sets images and chart, and cluster.sh sets state.
# Installs GitLab Runner by its official chart, from examples/deploy/gitlab-runner-values.yaml.

example_values=$PWD/examples/deploy/gitlab-runner-values.yaml
runner_version=$(<"$images/runner-version")
# shellcheck disable=SC2034 # The other files of the suite use it.
chart_version=$(helm show chart "$chart" | awk '$1 == "version:" { print $2 }')
runner_image=$(helm show values "$chart" | awk '/^  (registry|image): / && n++ < 2 { print $2 }' | paste -sd/)
helper_image=$runner_image/gitlab-runner-helper

# Gives the local images the names that the chart, the runner and the examples ask for.
name_images() {
  local node version
  version=$(scripts/version.sh)
  for node in node general; do
    on_node "$node" images tag localhost/runner:test "$runner_image:alpine-v$runner_version" \
      "$helper_image:x86_64-v$runner_version" docker.io/library/alpine:3
    on_node "$node" images tag "docker.io/library/runner-gate:$version" "$gate_image:$version"
  done >/dev/null
}

# token_of RELEASE: a job pod's name repeats the first nine characters after the prefix.
token_of() { echo "glrt-$(sha256sum <<<"$1" | cut -c -20)"; }

# Runs the commands at the top of the example's values.
create_runner_secrets() {
  kubectl create namespace gitlab-runner
  (
    cd "$state" || exit
    printf %s "$(token_of gitlab-runner)" >runner-token
    printf unused | tee accesskey >secretkey
    sed -n 's/^#   //p' "$example_values" | bash -e
  )
} >/dev/null

# The example's values, changed only to find the stand-in and to start without the chart's minute of delay.
live_values() {
  cat <<YAML
gitlabUrl: $gitlab_url
image: {tag: alpine-v$runner_version}
checkInterval: 1
concurrent: 20
readinessProbe: {initialDelaySeconds: 1, periodSeconds: 1}
terminationGracePeriodSeconds: 5
YAML
}

# install_runner RELEASE [TOML] [HELM_FLAG...]: TOML goes at the end of [runners.kubernetes].
install_runner() {
  local flags=(--values "$state/runner-values.yaml" --values "$state/live-values.yaml")
  live_values >"$state/live-values.yaml"
  printf 'poll_interval = 1\n%s\n' "${2:-}" | sed 's/^/        /' >"$state/extra.toml"
  sed "/^ *image = /r $state/extra.toml" "$example_values" >"$state/runner-values.yaml"
  [[ $1 == gitlab-runner ]] || flags+=(--set "runners.secret=,runnerToken=$(token_of "$1")")
  helm upgrade --install "$1" "$chart" --namespace gitlab-runner --reset-values "${flags[@]}" "${@:3}" >/dev/null
  wait_for 60 "runner $1 is rolled out" settled gitlab-runner "$1"
}

remove_runner() { helm uninstall "$1" --namespace gitlab-runner --ignore-not-found --wait >/dev/null; }
