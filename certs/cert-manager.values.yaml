tls:
  mode: certManager
  # To use an issuer of yours in place of the chart's own CA:
  # issuerRef: {kind: ClusterIssuer, name: internal-ca}
