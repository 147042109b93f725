{{- /*
The server writes the policies that these name. Without its policy, a binding does nothing.
Each account is looked up by name. The order and the limit of 50 projects are those of src/engine/native/plan.rs.
*/ -}}
{{- with include "runner-gate.mutatingApi" . }}
{{- $api := . }}
{{- $accounts := list }}
{{- $projects := list }}
{{- range (include "runner-gate.policy" $ | fromYaml).pools }}
{{- with .jobs }}
{{- with .serviceAccount }}{{ $accounts = append $accounts (dict "serviceAccount" (toString . | trim)) | uniq }}{{ end }}
{{- $projects = concat $projects (.projects | default list) }}
{{- end }}
{{- end }}
{{- $lookups := concat (list dict) $accounts (ternary $projects list (le (len $projects) 50)) }}
{{- range $index, $lookup := $lookups }}
{{- $policy := printf "%s-%s" (include "runner-gate.name" $) (ternary "inject" "account" (eq $index 0)) }}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}{{ if gt $index 1 }}-{{ $index }}{{ end }}
  labels:
    {{- include "runner-gate.labels" $ | nindent 4 }}
spec:
  policyName: {{ $policy }}
  matchResources:
    matchPolicy: Equivalent
    # Whatever the server writes into its policy, it cannot change anything but a new pod.
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    {{- if hasKey $lookup "id" }}
    objectSelector:
      matchLabels:
        project.runner.gitlab.com/id: {{ ternary (trim (toString .id)) .id (kindIs "string" .id) | int64 | quote }}
    {{- else }}
    objectSelector: {}
    {{- end }}
    {{- include "runner-gate.namespaceSelector" $ | nindent 4 }}
  {{- with .serviceAccount }}
  paramRef: {name: {{ toString . | trim | quote }}, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}
{{- end }}
