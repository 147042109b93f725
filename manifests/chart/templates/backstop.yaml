{{- /* Both are inert as rendered. The server adds the validations that the policy asks for. */ -}}
{{- range $part := list "backstop" "accounts" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "runner-gate.name" $ }}-{{ $part }}
  labels:
    {{- include "runner-gate.labels" $ | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    # This struct is replaced whole on apply, so its defaults are spelled out to show no drift.
    matchPolicy: Equivalent
    objectSelector: {}
    {{- include "runner-gate.namespaceSelector" $ | nindent 4 }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE{{ if eq $part "backstop" }}, UPDATE{{ end }}], resources: [pods], scope: Namespaced}
  # A policy needs a validation or an annotation to be valid. A null annotation is never written.
  auditAnnotations:
    - {key: unused, valueExpression: "null"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "runner-gate.name" $ }}-{{ $part }}
  labels:
    {{- include "runner-gate.labels" $ | nindent 4 }}
spec:
  policyName: {{ include "runner-gate.name" $ }}-{{ $part }}
  validationActions: [Deny]
{{- end }}
