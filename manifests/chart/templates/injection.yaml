{{- /* The server writes the policies that these name. Without its policy, a binding does nothing. */ -}}
{{- with include "runner-gate.mutatingApi" . }}
{{- $api := . }}
{{- range list "inject" "account" }}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ include "runner-gate.name" $ }}-{{ . }}
  labels:
    {{- include "runner-gate.labels" $ | nindent 4 }}
spec:
  policyName: {{ include "runner-gate.name" $ }}-{{ . }}
  matchResources:
    matchPolicy: Equivalent
    objectSelector: {}
    {{- include "runner-gate.namespaceSelector" $ | nindent 4 }}
  {{- if eq . "account" }}
  # Each account in the pod's namespace.
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}
{{- end }}
