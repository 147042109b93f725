# The account that the default policy gives to job pods. It can list pods and roll out a Deployment in ci-sandbox.
# Give it no right where jobs or managers run: a job's pod shows its variables, and a manager's leads to the token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ci-job
  namespace: gitlab-runner
---
apiVersion: v1
kind: Namespace
metadata:
  name: ci-sandbox
  # Whoever may patch a Deployment chooses what its pods may do.
  labels:
    pod-security.kubernetes.io/enforce: baseline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ci-job
  namespace: ci-sandbox
rules:
  - apiGroups: [""]
    resources: [pods, pods/log, services]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ci-job
  namespace: ci-sandbox
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ci-job}
subjects:
  - {kind: ServiceAccount, name: ci-job, namespace: gitlab-runner}
