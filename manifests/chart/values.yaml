# The policy file, as plain values. docs/policy.md describes every key, and `runner-gate init -o values` drafts it.
# With no pools here, the pool in default-pools.yaml is used, in audit mode unless you set mode.
policy:
  version: 1

image:
  # No image is published yet: build one, push it, and name it here.
  repository: runner-gate
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:..., to pin the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # What the image is built for, such as [amd64]. Its pods then keep off other nodes. Empty means any.
  architectures: []
imagePullSecrets: []

# Names every object. Defaults to the release name, with "-runner-gate" added if it lacks it.
fullnameOverride: ""

replicas: 2

# Before an upgrade, a pod of the new image checks the policy. If it is broken, nothing is changed.
checkPolicy: true

# Tells a job why its pod failed, in an Event that the runner prints in the job's log. It also feeds the metrics of jobs.
jobEvents: true

# Private GKE clusters let the control plane reach pods on 443 and 10250 only.
ports:
  webhook: 10250
  admin: 8080

# For a control plane that reaches nodes but not pods, such as EKS with an overlay network.
# 10250 is the kubelet's on the host, so these ports replace the ones above.
hostNetwork:
  enabled: false
  ports:
    webhook: 10270
    admin: 10271

service:
  type: ClusterIP
  nodePort: null
  annotations: {}

webhook:
  # For a control plane that cannot reach Services: https://HOST[:PORT], without a path.
  url: ""
  timeoutSeconds: 2
  # Never sent to the webhook, besides kube-system and the release's namespace.
  excludeNamespaces: []
  # For both webhook configurations. They get admissions.enforcer/disabled: "true", for AKS, unless you set it here.
  annotations: {}

tls:
  # self: the server issues and renews its own certificate.
  # certManager: cert-manager issues it and injects the CA.
  # secret: your own Secret, with tls.crt, tls.key and ca.crt.
  mode: self
  secretName: ""
  # For certManager: an issuer of yours that fills in ca.crt, as {name, kind}. By default the chart
  # makes a CA for this release alone.
  issuerRef: {}

networkPolicy:
  enabled: false
  # Peers that may reach each port; empty means anyone.
  webhookFrom: []
  adminFrom: []
  # Egress rules; empty leaves egress alone. The server connects only to the API server.
  egress: []

monitoring:
  # These two need the Prometheus Operator. Use labels to match your Prometheus's selectors.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

podDisruptionBudget:
  enabled: true

# The limit covers the server's caps on connections and bytes in flight. A CPU limit would only
# add latency to pod creation.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 256Mi

# More flags for `runner-gate serve`.
extraArgs: []
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
