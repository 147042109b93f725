apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "runner-gate.suffixedMetadata" (list . "policy") | nindent 2 }}
data:
  policy.yaml: |
    {{- include "runner-gate.policy" . | nindent 4 }}
