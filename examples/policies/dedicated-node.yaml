# Nodes kept for CI:
#   kubectl taint node NODE dedicated=gitlab-runner:NoExecute
#   kubectl label node NODE dedicated=gitlab-runner
version: 1
pools:
  - name: ci
    runners:
      - namespace: gitlab-runner
        serviceAccount: "*gitlab-runner*"
    nodes:
      taints: ["dedicated=gitlab-runner:NoExecute"]
      label: dedicated=gitlab-runner
      placement: require
