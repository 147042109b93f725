# The only node is the pool's, so the webhook must tolerate it too.
tolerations:
  - {key: dedicated, operator: Exists}
policy:
  mode: enforce
extraArgs: [--self-check-interval=2s]
# So that the API server judges these too. This node's network does not enforce policies.
networkPolicy:
  enabled: true
monitoring:
  dashboard:
    enabled: true
