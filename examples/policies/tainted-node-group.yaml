# A node group (on EKS, say) that has the taint but no label of its own. Jobs may use it, and pods that
# name its taint are rejected. Without a label, jobs cannot be drawn to it, and pods that tolerate
# everything cannot be steered away: they get a warning.
version: 1
pools:
  - name: ci
    runners:
      - namespace: gitlab-runner
        serviceAccount: "*gitlab-runner*"
    nodes:
      taints: ["dedicated=gitlab-runner:NoExecute"]
