version: 1
mode: enforce
pools:
  - name: ci
    runners:
      - namespace: gitlab-runner
        serviceAccount: "*gitlab-runner*"
    nodes:
      taints: ["dedicated=gitlab-runner:NoExecute"]
      label: dedicated=gitlab-runner
      placement: prefer
    jobs:
      arch: amd64
      serviceAccount: ci-job
