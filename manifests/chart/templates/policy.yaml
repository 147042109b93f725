apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "runner-gate.name" . }}-policy
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "runner-gate.labels" . | nindent 4 }}
data:
  policy.yaml: |
    {{- toYaml .Values.policy | nindent 4 }}
