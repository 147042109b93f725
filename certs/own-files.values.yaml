tls:
  mode: secret
  secretName: runner-gate-own-tls
