{{- $name := include "runner-gate.name" . -}}
{{- $jobEvents := ne (toString .Values.jobEvents) "false" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "runner-gate.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "runner-gate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, serviceaccounts]
    verbs: [list, watch]
  # A binding names its pod and nothing more (get); the periodic scan looks for strays (list); job Events follow jobs (watch).
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list{{ if $jobEvents }}, watch{{ end }}]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [00-{{ $name }}]
    verbs: [get, list, watch, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [{{ $name }}-backstop, {{ $name }}-accounts]
    verbs: [get, list, watch, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies]
    resourceNames: [{{ $name }}-inject, {{ $name }}-account]
    verbs: [get, delete{{ if .Values.policy.injectNatively }}, list, watch, create, patch{{ end }}]
  {{- if .Values.policy.injectNatively }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicybindings]
    resourceNames: [{{ $name }}-inject]
    verbs: [get, list, watch]
  # The API server asks this of whoever writes a policy that reads accounts.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "runner-gate.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "runner-gate.metadata" . | nindent 2 }}
# The server creates by server-side apply, which is what lets `create` be limited to one name.
rules:
  # The self-check's dry run. The ConfigMap is never stored.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-probe]
    verbs: [create, patch]
  # The summary of decisions that `runner-gate report` reads.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-ledger]
    verbs: [get, create, patch]
  # The record that `runner-gate suspend` writes.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-suspension]
    verbs: [get, list, watch]
  # Replicas tell one another which policy they serve.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [create, patch]
  {{- if eq .Values.tls.mode "self" }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-tls]
    verbs: [get, list, watch, create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "runner-gate.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
