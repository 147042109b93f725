apiVersion: v1
kind: Service
metadata:
  {{- include "runner-gate.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "runner-gate.selector" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
      {{- with .Values.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
