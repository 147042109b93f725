# An account for one group, or for protected refs only. GitLab decides which jobs a runner takes, so register
# a runner that is limited to them, and install its chart with `--set runners.name=deploy`. From runner 17.9 that
# name is a label that a job cannot set. A name in runners.config does not work: the chart replaces it.
# Pause pods do not carry the name, so the second pool places them.
version: 1
pools:
  - name: deploy
    runners:
      - namespace: gitlab-runner
        serviceAccount: "*gitlab-runner*"
        podLabels: {manager.runner.gitlab.com/name: deploy}
    # Its jobs get nothing from the pool below. If that has nodes or jobs.arch, repeat them here.
    jobs:
      serviceAccount: deployer
  - name: ci
    runners:
      - namespace: gitlab-runner
        serviceAccount: "*gitlab-runner*"
    jobs:
      serviceAccount: ci-job
      # Without this, any job could name deployer, or the manager's account.
      allowedAccounts: []
