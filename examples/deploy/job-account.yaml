# The account that the default policy gives to job pods. It can list pods where the jobs run, and roll out a
# Deployment in ci-sandbox. Never let it read Secrets, or create or enter pods, in the runner's namespace:
# each of those leads to the runner's token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ci-job
  namespace: gitlab-runner
---
# A plain `kubectl get pods` in a job asks about the job's own namespace. A job's pod shows its variables, so
# leave this Role and its binding out where jobs must not see one another's, and use `-n ci-sandbox`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ci-job
  namespace: gitlab-runner
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ci-job
  namespace: gitlab-runner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ci-job}
subjects:
  - {kind: ServiceAccount, name: ci-job, namespace: gitlab-runner}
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
