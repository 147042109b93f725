# shellcheck shell=bash disable=SC2154 # Sourced by run.sh.
# Who gets which account: by project, by allow list, and by runner.

kubectl --namespace gitlab-runner create serviceaccount deployer >/dev/null
may_choose='service_account_overwrite_allowed = ".*"'
install_runner gitlab-runner "$may_choose"

use_pool 'jobs: {serviceAccount: ci-job, projects: [{id: 42, serviceAccount: deployer}]}'
job_passes "a project gets its own account" "general deployer" project=42
record project-account
job_passes "another project gets the pool's" "general ci-job"
doctor_foresaw gitlab-runner
job_fails "and may not name the first one's" "reserves for project 42" KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=deployer
record reserved-account
runner-gate suspend rejections >/dev/null
job_fails "not while rejections are suspended" "reserves for project 42" KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=deployer
stop_gate
job_fails "nor with the server down as well" "reserves for another project" KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=deployer
runner-gate resume >/dev/null
job_fails "nor in a plain outage" "reserves for another project" KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=deployer
job_passes "in which its own project still may" "general deployer" project=42 KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=deployer
start_gate
job_passes "with no allow list, a job may name the manager's" "general gitlab-runner" \
  KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=gitlab-runner
says "as doctor warns" "may name the manager's own account" doctor_lines runners

use_policy examples/policies/job-account.yaml
job_fails "job-account.yaml refuses that" "does not allow its jobs" KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=gitlab-runner
record account-not-allowed
kubectl --namespace ci-sandbox create deployment web --image alpine:3 --replicas 0 >/dev/null
job_passes "and its account rolls out a Deployment in ci-sandbox" "general ci-job" \
  script='kubectl --namespace ci-sandbox rollout restart deployment/web'

job_fails "a further right is Forbidden" "cannot list resource" script='kubectl --namespace ci-sandbox get configmaps'
job_log >"$state/job.log"
says "as explain says" "gitlab-runner/ci-job may not list configmaps in ci-sandbox" runner-gate explain --log "$state/job.log"
sed -n '/^kubectl -n shop create role/s/shop/ci-sandbox/p' docs/day-two.md | bash -e >/dev/null
job_passes "until the recipe in docs/day-two.md is followed" "general ci-job" script='kubectl --namespace ci-sandbox get configmaps'

use_policy examples/policies/protected-account.yaml
install_runner gitlab-runner-deploy '' --set runners.name=deploy
job_passes "protected-account.yaml: the runner with runners.name gets deployer" "general deployer" release=gitlab-runner-deploy
doctor_foresaw gitlab-runner-deploy
record protected-account
job_fails "and another runner's job may not name it" "does not allow its jobs" KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=deployer
stop_gate
job_fails "even with the server down" "runner-gate-accounts" KUBERNETES_SERVICE_ACCOUNT_OVERWRITE=deployer
start_gate

sed 's/^\( *\)\[\[runners\]\]$/&\n\1  name = "deploy"/' "$example_values" >"$state/named-in-toml.yaml"
install_runner gitlab-runner-deploy '' --values "$state/named-in-toml.yaml" --values "$state/live-values.yaml" --set runners.secret=
job_passes "a name in config.toml is lost" "general ci-job" release=gitlab-runner-deploy
doctor_foresaw gitlab-runner-deploy
says "and doctor says where it belongs" "runners.name" doctor_lines runners

sed 's/name: deploy}/name: Deploy_runner__prod}/' examples/policies/protected-account.yaml >"$state/sanitised.yaml"
use_policy "$state/sanitised.yaml"
install_runner gitlab-runner-deploy '' --set 'runners.name=Deploy runner (prod)'
job_passes "the runner makes a label value of any name" "general deployer" release=gitlab-runner-deploy
doctor_foresaw gitlab-runner-deploy
remove_runner gitlab-runner-deploy

sed 's|manager.runner.gitlab.com/name: deploy|tier: deploy|' examples/policies/protected-account.yaml >"$state/by-tier.yaml"
use_policy "$state/by-tier.yaml"
install_runner gitlab-runner 'pod_labels_overwrite_allowed = "tier=.*"'
job_passes "a job that may set a pool's label takes that pool's account" "general deployer" KUBERNETES_POD_LABELS_1=tier=deploy
says "as doctor warns" "pod_labels_overwrite_allowed" doctor_lines runners
says "and so does check" "pod_labels_overwrite_allowed" \
  runner-gate check --policy "$state/by-tier.yaml" --namespace gitlab-runner "$state/runner-values.yaml"
# shellcheck disable=SC2016 # The runner expands it.
install_runner gitlab-runner 'pod_labels = {tier = "$CI_PROJECT_NAMESPACE"}'
job_passes "so does a job whose variable fills that label" "general deployer" CI_PROJECT_NAMESPACE=deploy
says "as doctor warns" "from a variable" doctor_lines runners
install_runner gitlab-runner 'pod_labels_overwrite_allowed = ".*"'
use_policy examples/policies/protected-account.yaml
job_passes "but no job can set the runner's name" "general ci-job" KUBERNETES_POD_LABELS_1=manager.runner.gitlab.com/name=deploy
expect "so doctor does not warn of that" "" "$(doctor_lines runners | grep pod_labels_overwrite_allowed)"
