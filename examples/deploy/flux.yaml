apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: runner-gate
  namespace: flux-system
spec:
  interval: 1h
  url: https://git.example.com/platform/runner-gate.git
  ref:
    tag: v0.4.0
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: runner-gate
  namespace: flux-system
spec:
  interval: 10m
  releaseName: runner-gate
  targetNamespace: runner-gate
  # Where `helm --namespace runner-gate` looks. Changing it later makes Flux uninstall and install again.
  storageNamespace: runner-gate
  chart:
    spec:
      chart: manifests/chart
      sourceRef: {kind: GitRepository, name: runner-gate}
  install:
    createNamespace: true
  # The default waits out the timeout after a hook has failed. Before Flux 2.8, leave this out.
  waitStrategy: {name: legacy}
  # The chart's hook stops a broken policy before anything changes. This rolls back any other failure, once.
  upgrade:
    remediation: {retries: 0, remediateLastFailure: true}
  # Needs no ignore rules: the chart renders none of the fields that the server writes.
  driftDetection:
    mode: enabled
  values:
    image:
      repository: registry.example.com/runner-gate
    policy:
      mode: warn
