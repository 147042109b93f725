{{- if .Values.monitoring.prometheusRule.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "runner-gate.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- $alerts := .Files.Get "monitoring/alerts.yaml" | fromYaml }}
  {{- range (first $alerts.groups).rules }}
  {{- if eq .alert "RunnerGateDown" }}
  {{- $_ := set . "expr" (printf "absent(runner_gate_build_info{namespace=%q, service=%q})" $.Release.Namespace (printf "%s-metrics" (include "runner-gate.name" $))) }}
  {{- end }}
  {{- end }}
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
