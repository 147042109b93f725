# GitLab jobs that run `docker buildx create --driver kubernetes --name buildx-...`. The builder is a
# Deployment, or with persistent storage a StatefulSet. It has a pool of its own, so that it gets the nodes and not
# the jobs' account or architecture.
version: 1
pools:
  - name: ci
    runners:
      - namespace: gitlab-runner
        serviceAccount: "*gitlab-runner*"
    nodes: &nodes
      taints: ["dedicated=ci:NoSchedule"]
      label: dedicated=ci
    jobs:
      arch: amd64
      serviceAccount: ci-job
  - name: buildx
    runners:
      - namespace: kube-system
        serviceAccount: replicaset-controller
        jobNamespaces: [gitlab-runner]
        podLabels: {app: "buildx-*"}
      - namespace: kube-system
        serviceAccount: statefulset-controller
        jobNamespaces: [gitlab-runner]
        podLabels: {app: "buildx-*"}
    nodes: *nodes
