{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "runner-gate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "runner-gate.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    {{- range $name, $port := include "runner-gate.ports" . | fromYaml }}
    - ports: [{protocol: TCP, port: {{ $port }}}]
      {{- with index $.Values.networkPolicy (printf "%sFrom" $name) }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
