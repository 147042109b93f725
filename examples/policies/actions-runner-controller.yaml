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
      # Each scale set has a listener, which is often given the runners' placement.
      - namespace: arc-systems
        serviceAccount: "*-gha-rs-controller"
        podLabels: {app.kubernetes.io/component: runner-scale-set-listener}
      # With older hooks, a container step is a Job on the runner's node. Whoever can create a Job here gets the nodes.
      - namespace: kube-system
        serviceAccount: job-controller
        jobNamespaces: [arc-runners]
        podLabels: {runner-pod: "*"}
      # Some versions of the hooks label only the Job, whose name its pods carry.
      - namespace: kube-system
        serviceAccount: job-controller
        jobNamespaces: [arc-runners]
        podLabels: {job-name: "*-step-*"}
    nodes:
      taints: ["dedicated=ci:NoSchedule"]
      label: dedicated=ci
