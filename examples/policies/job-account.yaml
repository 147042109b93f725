# Jobs that run kubectl get Forbidden as the default account. This runs them as ci-job instead;
# ../deploy/job-account.yaml creates that account and its Role.
version: 1
pools:
  - name: ci
    runners:
      - namespace: gitlab-runner
        serviceAccount: "*gitlab-runner*"
    jobs:
      serviceAccount: ci-job
      # No job may name another account, such as the manager's.
      allowedAccounts: []
