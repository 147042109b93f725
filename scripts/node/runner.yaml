# The outline of what the gitlab-runner chart makes from examples/deploy/gitlab-runner-values.yaml.
apiVersion: v1
kind: ServiceAccount
metadata: {name: gitlab-runner, namespace: gitlab-runner}
---
apiVersion: v1
kind: Secret
metadata: {name: gitlab-runner-token, namespace: gitlab-runner}
stringData: {runner-token: test-token}
---
apiVersion: v1
kind: Secret
metadata: {name: s3access, namespace: gitlab-runner}
stringData: {accesskey: test-access-key}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gitlab-runner
  namespace: gitlab-runner
  labels: {chart: gitlab-runner-0.74.1}
spec:
  replicas: 0
  selector:
    matchLabels: {app: gitlab-runner}
  template:
    metadata:
      labels: {app: gitlab-runner}
    spec:
      serviceAccountName: gitlab-runner
      tolerations:
        - {key: dedicated, value: gitlab-runner, effect: NoExecute}
      containers:
        - name: gitlab-runner
          image: localhost/job:test
          volumeMounts:
            - {name: projected-secrets, mountPath: /secrets}
      volumes:
        - name: projected-secrets
          projected:
            sources:
              - secret: {name: gitlab-runner-token}
              - secret: {name: s3access}
