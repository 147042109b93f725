{{/* Cut so that "-backstop" still fits a 63-character name. A Service name must start with a letter. */}}
{{- define "runner-gate.name" -}}
{{- $release := .Release.Name | replace "." "-" -}}
{{- $name := ternary $release (printf "%s-runner-gate" $release) (contains "runner-gate" $release) -}}
{{- $name = ternary $name (printf "rg-%s" $name) (regexMatch "^[a-z]" $name) -}}
{{- default $name .Values.fullnameOverride | trunc 54 | trimAll "-" -}}
{{- end -}}

{{- define "runner-gate.selector" -}}
app.kubernetes.io/name: runner-gate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "runner-gate.labels" -}}
{{ include "runner-gate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{/* Name, namespace and labels of a namespaced object that carries the plain name. */}}
{{- define "runner-gate.metadata" -}}
name: {{ include "runner-gate.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "runner-gate.labels" . | nindent 2 }}
{{- end -}}

{{/* The same, with a suffix on the name. Takes (list $ SUFFIX). */}}
{{- define "runner-gate.suffixedMetadata" -}}
{{- $ := index . 0 -}}
name: {{ include "runner-gate.name" $ }}-{{ index . 1 }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "runner-gate.labels" $ | nindent 2 }}
{{- end -}}

{{/* The policy value, with the default pool if it has none. */}}
{{- define "runner-gate.policy" -}}
{{- $defaults := dict -}}
{{- if not (hasKey .Values.policy "pools") -}}
{{- $defaults = set (.Files.Get "default-pools.yaml" | fromYaml) "mode" "audit" -}}
{{- end -}}
{{- merge (deepCopy .Values.policy) $defaults | toYaml -}}
{{- end -}}

{{- define "runner-gate.image" -}}
{{- .Values.image.repository }}:{{ default .Chart.AppVersion .Values.image.tag }}
{{- with .Values.image.digest }}@{{ . }}{{ end -}}
{{- end -}}

{{- define "runner-gate.ports" -}}
{{- ternary .Values.hostNetwork.ports .Values.ports .Values.hostNetwork.enabled | toYaml -}}
{{- end -}}

{{/* What every webhook shares. The server adds caBundle. Takes (list $ ROUTE). */}}
{{- define "runner-gate.webhook" -}}
{{- $ := index . 0 -}}
{{- $route := index . 1 -}}
admissionReviewVersions: [v1]
failurePolicy: Ignore
sideEffects: None
timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
clientConfig:
  {{- if $.Values.webhook.url }}
  url: {{ printf "%s/%s" (trimSuffix "/" $.Values.webhook.url) $route | quote }}
  {{- else }}
  service:
    name: {{ include "runner-gate.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
    path: /{{ $route }}
    port: 443
  {{- end }}
{{- end -}}

{{- define "runner-gate.namespaceSelector" -}}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ concat (list "kube-system" .Release.Namespace) .Values.webhook.excludeNamespaces | uniq | toJson }}
{{- end -}}

{{/*
Matches only the server's self-check, a dry run of one ConfigMap. An entry of its own keeps those
calls out of the API server's metrics for pods. Takes (list $ ROUTE).
*/}}
{{- define "runner-gate.probe" -}}
- name: probe.runner-gate.internal
  {{- include "runner-gate.webhook" . | nindent 2 }}
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: {{ (index . 0).Release.Namespace | quote }}
  objectSelector:
    matchLabels:
      runner-gate/probe: {{ include "runner-gate.name" (index . 0) }}
  rules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps], scope: Namespaced}
{{- end -}}

{{- define "runner-gate.webhookMetadata" -}}
labels:
  {{- include "runner-gate.labels" . | nindent 2 }}
{{- /* Without this, AKS adds to each namespaceSelector, and the next upgrade with Helm 4 conflicts with it. */}}
{{- $annotations := merge (deepCopy (.Values.webhook.annotations | default dict)) (dict "admissions.enforcer/disabled" "true") }}
{{- if eq .Values.tls.mode "certManager" }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/%s" .Release.Namespace (include "runner-gate.name" .)) }}
{{- end }}
annotations:
  {{- toYaml $annotations | nindent 2 }}
{{- end -}}

{{/* The affinity value, with the image's architectures added to each required term. */}}
{{- define "runner-gate.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- with .Values.image.architectures -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $requirement := dict "key" "kubernetes.io/arch" "operator" "In" "values" . -}}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" (list dict) $affinity -}}
{{- range $term := $terms -}}
{{- $_ := set $term "matchExpressions" (append ($term.matchExpressions | default list) $requirement) -}}
{{- end -}}
{{- $_ := set $affinity "nodeAffinity" (set ($affinity.nodeAffinity | default dict) $required (dict "nodeSelectorTerms" $terms)) -}}
{{- end -}}
{{- toYaml $affinity -}}
{{- end -}}

{{/* What lets a pod of this chart pull its image and find a node. */}}
{{- define "runner-gate.placement" -}}
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- with index $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- with include "runner-gate.affinity" . | fromYaml }}
{{ dict "affinity" . | toYaml }}
{{- end }}
{{- end -}}

{{/* The API of mutating policies, if the policy asks for them and the cluster serves them. */}}
{{- define "runner-gate.mutatingApi" -}}
{{- $served := "" -}}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" -}}
{{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}{{ $served = . }}{{ end -}}
{{- end -}}
{{- if .Values.policy.injectNatively }}{{ $served }}{{ end -}}
{{- end -}}
