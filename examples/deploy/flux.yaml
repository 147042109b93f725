apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: runner-gate
  namespace: flux-system
spec:
  interval: 1h
  url: https://git.example.com/platform/runner-gate.git
  ref:
    tag: v0.3.0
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
  chart:
    spec:
      chart: manifests/chart
      sourceRef: {kind: GitRepository, name: runner-gate}
  install:
    createNamespace: true
  # A policy that the server refuses fails the upgrade, and this rolls it back.
  upgrade:
    remediation: {retries: 1}
  # Needs no ignore rules: the chart renders none of the fields that the server writes.
  driftDetection:
    mode: enabled
  values:
    image:
      repository: registry.example.com/runner-gate
    policy:
      mode: warn
