# Tekton's controller creates a pod for anyone who can create a TaskRun, so jobNamespaces decides who
# gets the nodes.
version: 1
pools:
  - name: tekton
    runners:
      - namespace: tekton-pipelines
        serviceAccount: tekton-pipelines-controller
        jobNamespaces: ["ci-*"]
        podLabels: {tekton.dev/taskRun: "*"}
      # Task pods must share a node with their affinity assistant, so it needs the same placement.
      - namespace: kube-system
        serviceAccount: statefulset-controller
        jobNamespaces: ["ci-*"]
        podLabels: {app.kubernetes.io/component: affinity-assistant}
    nodes:
      taints: ["dedicated=ci:NoSchedule"]
      label: dedicated=ci
