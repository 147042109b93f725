{{- if .Values.monitoring.serviceMonitor.enabled -}}
# A Service of its own, so that exposing the webhook's Service does not expose the metrics.
apiVersion: v1
kind: Service
metadata:
  {{- include "runner-gate.suffixedMetadata" (list . "metrics") | nindent 2 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector:
    {{- include "runner-gate.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 8080, targetPort: admin}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "runner-gate.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "runner-gate.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: admin, path: /metrics, interval: {{ .Values.monitoring.serviceMonitor.interval }}}
{{- end }}
