# GitHub's Actions Runner Controller. Its pods already have accounts, so only placement is injected.
version: 1
pools:
  - name: actions
    runners:
      # The controller creates the runner pods.
      - namespace: arc-systems
        serviceAccount: "*-gha-rs-controller"
        jobNamespaces: [arc-runners]
        podLabels: {actions-ephemeral-runner: "True"}
      # In Kubernetes mode, each runner pod creates its workflow's pod.
      - namespace: arc-runners
        serviceAccount: "*-gha-rs-kube-mode"
        podLabels: {runner-pod: "*"}
    nodes:
      taints: ["dedicated=ci:NoSchedule"]
      label: dedicated=ci
