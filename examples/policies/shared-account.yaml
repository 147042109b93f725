# Two runners under one account. The signing runner's own config.toml selects and tolerates its nodes, and the
# other jobs are given nothing that leads there.
version: 1
pools:
  - name: ci
    runners: &runners
      - namespace: gitlab-runner
        serviceAccount: "*gitlab-runner*"
    nodes:
      taints: ["dedicated=gitlab-runner:NoExecute"]
      label: dedicated=gitlab-runner
  - name: signing
    runners: *runners
    nodes:
      taints: ["role=signing:NoSchedule"]
      label: role=signing
      placement: manual
