{{- if eq .Values.tls.mode "certManager" -}}
{{- $name := include "runner-gate.name" . -}}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace -}}
{{- with .Values.webhook.url -}}
{{- $host = (urlParse .).hostname -}}
{{- end -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "runner-gate.metadata" . | nindent 2 }}
spec:
  secretName: {{ $name }}-cert-manager
  {{ ternary "ipAddresses" "dnsNames" (regexMatch "^[0-9.]+$|:" $host) }}: [{{ $host | quote }}]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    {{- default (dict "name" (printf "%s-ca" $name)) .Values.tls.issuerRef | toYaml | nindent 4 }}
{{- if not .Values.tls.issuerRef }}
---
# A self-signed serving certificate would change the CA at each renewal, a minute or so before the
# pods see their new files. A long-lived CA that keeps its key leaves no such gap.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "runner-gate.suffixedMetadata" (list . "ca") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "runner-gate.suffixedMetadata" (list . "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h0m0s
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "runner-gate.suffixedMetadata" (list . "root") | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
