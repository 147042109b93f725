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
    nodes:
      taints: ["dedicated=ci:NoSchedule"]
      label: dedicated=ci
