# Pods that must run on a given node, with the names of each project's default installation. Keep the entries
# that you need. If your names differ, the rejection gives the entry to add.
version: 1
pools:
  - name: ci
    runners:
      - namespace: gitlab-runner
        serviceAccount: "*gitlab-runner*"
    nodes:
      taints: ["dedicated=gitlab-runner:NoExecute"]
      label: dedicated=gitlab-runner
exceptions:
  - namespace: local-path-storage
    requester: "system:serviceaccount:local-path-storage:*local-path-provisioner*"
    reason: local-path makes and removes a volume on its node
  # Longhorn gives its tolerations to all its pods, also to those that a controller creates, and some have no labels.
  - namespace: longhorn-system
    serviceAccount: "longhorn-*"
    reason: Longhorn runs a volume's engine on the node that uses it
  - namespace: openebs
    requester: "system:serviceaccount:openebs:*localpv-provisioner"
    reason: OpenEBS makes and removes a volume on its node
  - namespace: velero
    requester: "system:serviceaccount:velero:velero*"
    reason: Velero reads and restores a volume on its node
  - namespace: gpu-operator
    requester: system:serviceaccount:gpu-operator:nvidia-operator-validator
    podLabels: {app: "nvidia-*-validator"}
    reason: The NVIDIA operator tests each GPU node
  - namespace: system-upgrade
    podLabels: {upgrade.cattle.io/controller: "*"}
    reason: system-upgrade-controller upgrades each node with a Job
  # kubectl debug node/NAME --namespace node-debug. Let only administrators create pods there.
  - namespace: node-debug
    reason: Administrators debug a node
