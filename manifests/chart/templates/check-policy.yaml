{{- /* A pod and not a Job, so that Helm prints its log and Argo CD its last words. Neither then applies anything else. */}}
{{- if ne (toString .Values.checkPolicy) "false" -}}
{{- $name := printf "%s-check" (include "runner-gate.name" .) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: runner-gate-check
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  policy.yaml: |
    {{- include "runner-gate.policy" . | nindent 4 }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  # Not the server's labels, or its Service would send reviews here. A mesh's sidecar would keep the pod from ending.
  labels:
    {{- merge (dict "app.kubernetes.io/name" "runner-gate-check" "sidecar.istio.io/inject" "false") (deepCopy (.Values.podLabels | default dict)) | toYaml | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    {{- /* Only the helm command has a commit. Flux's helm-controller crashes on this annotation. */}}
    {{- if .Capabilities.HelmVersion.GitCommit }}
    helm.sh/hook-output-log-policy: hook-failed
    {{- end }}
    linkerd.io/inject: disabled
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "runner-gate.placement" . | trim | nindent 2 }}
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: check
      image: {{ include "runner-gate.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args: [check, --policy=/etc/runner-gate/policy.yaml]
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        {{- toYaml .Values.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: policy, mountPath: /etc/runner-gate, readOnly: true}
  volumes:
    - name: policy
      configMap: {name: {{ $name }}}
{{- end }}
