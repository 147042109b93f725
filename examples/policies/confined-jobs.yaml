# Privileged jobs, such as Docker-in-Docker, stay on the CI nodes and wait when those are full.
# Other jobs prefer the CI nodes, and may overflow. With confine: all, none does.
version: 1
pools:
  - name: ci
    runners:
      - {namespace: gitlab-runner, serviceAccount: "*gitlab-runner*"}
    nodes:
      taints: ["dedicated=gitlab-runner:NoExecute"]
      label: dedicated=gitlab-runner
      confine: privileged
