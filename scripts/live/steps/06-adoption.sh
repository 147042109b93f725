# shellcheck shell=bash disable=SC2154 # Sourced by run.sh.
# docs/getting-started.md from draft to enforce, explain on a job that waits, and the helmfile example.

remove_gate
install_runner gitlab-runner 'node_selector = {dedicated = "gitlab-runner"}
node_tolerations = {"dedicated=gitlab-runner" = "NoExecute"}
node_selector_overwrite_allowed = "disk=.*"
poll_timeout = 15'
job_passes "a runner that is already in use runs on its node" "node default"

runner-gate init -o values >"$state/values.yaml"
wait_for 45 "scan finds no stray under the draft" runner-gate scan --policy "$state/values.yaml"
for mode in audit warn enforce; do
  sed -i "s/mode: [a-z]*/mode: $mode/" "$state/values.yaml"
  install_gate --values "$state/values.yaml"
  job_passes "it still does in $mode mode" "node default"
  doctor_foresaw gitlab-runner
  [[ $mode != audit ]] || wait_for 30 "and report counts its job" bash -c 'runner-gate report | grep "project 158: 1 job"'
done
record own-placement

submit_job KUBERNETES_NODE_SELECTOR_DISK=disk=none
names_the_selector() { { runner-gate explain "https://gitlab.example.com/shop/web/-/jobs/$job" || true; } | grep disk=none; }
wait_for 15 "explain finds a waiting job by its URL, and names its selector" names_the_selector
finish_job
says "and reads its log afterwards" unschedulable runner-gate explain --output json --log "$gitlab/$job.log"

remove_runner gitlab-runner
remove_gate
# The chart comes from its path instead of GitLab's repository, and the runner is pointed at the stand-in.
live_values >"$state/live-values.yaml"
sed -e '/^repositories:/,/^$/d' -e "s|gitlab/gitlab-runner|$chart|" -e "s|\.\./\.\./|$PWD/|" \
  -e "s|\[gitlab-runner-values.yaml\]|[$example_values, $state/live-values.yaml]|" \
  examples/deploy/helmfile.yaml >"$state/helmfile.yaml"
passes "helmfile installs both" helmfile --file "$state/helmfile.yaml" sync
wait_for 60 "runner-gate is in force" is_in_force
job_passes "and a job is injected" "node ci-job"
doctor_foresaw gitlab-runner
remove_runner gitlab-runner
remove_gate
