# Values for the official gitlab-runner chart. As release gitlab-runner in namespace gitlab-runner,
# it matches the default policy. Create its two Secrets first:
#
#   kubectl -n gitlab-runner create secret generic gitlab-runner-token \
#     --from-literal=runner-registration-token= --from-file=runner-token
#   kubectl -n gitlab-runner create secret generic s3access --from-file=accesskey --from-file=secretkey
gitlabUrl: https://gitlab.example.com/
concurrent: 10

serviceAccount:
  create: true
rbac:
  create: true
  rules:
    - apiGroups: [""]
      resources: [pods]
      verbs: [create, delete, get, list, watch]
    - apiGroups: [""]
      resources: [pods/attach, pods/exec]
      verbs: [create, delete, get, patch]
    - apiGroups: [""]
      resources: [pods/log]
      verbs: [get, list]
    - apiGroups: [""]
      resources: [secrets]
      verbs: [create, delete, get, update]
    - apiGroups: [""]
      resources: [services]
      verbs: [create, get]
    - apiGroups: [""]
      resources: [serviceaccounts]
      verbs: [get]
    - apiGroups: [""]
      resources: [events]
      verbs: [list, watch]

runners:
  secret: gitlab-runner-token
  cache:
    secretName: s3access
  # No service_account, node_selector or node_tolerations: runner-gate adds them to each job pod.
  config: |
    [[runners]]
      [runners.kubernetes]
        namespace = "{{ .Release.Namespace }}"
        image = "alpine:3"
      [runners.cache]
        Type = "s3"
        Shared = true
        [runners.cache.s3]
          ServerAddress = "s3.example.com"
          BucketName = "runner-cache"
          BucketLocation = "us-east-1"
          AuthenticationType = "access-key"
