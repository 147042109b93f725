{{- $name := include "runner-gate.name" . -}}
{{- $ports := include "runner-gate.ports" . | fromYaml -}}
{{- $fromFiles := ne .Values.tls.mode "self" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "runner-gate.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "runner-gate.selector" . | nindent 6 }}
  strategy:
    rollingUpdate:
      # On the host network a new pod may need the port that an old one holds.
      maxUnavailable: {{ ternary 1 0 .Values.hostNetwork.enabled }}
      maxSurge: 1
  template:
    metadata:
      labels:
        {{- include "runner-gate.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        # The server reloads its policy by itself, but only after a minute, and --wait should mean that it is in force.
        runner-gate/policy-checksum: {{ include "runner-gate.policy" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- if .Values.hostNetwork.enabled }}
      hostNetwork: true
      {{- end }}
      {{- include "runner-gate.placement" . | trim | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "runner-gate.selector" . | nindent 14 }}
      securityContext:
        # No user id: OpenShift assigns its own, and elsewhere the image's applies.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: runner-gate
          image: {{ include "runner-gate.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --policy=/etc/runner-gate/policy/policy.yaml
            - --listen=:{{ $ports.webhook }}
            - --admin-listen=:{{ $ports.admin }}
            - --name={{ $name }}
            {{- if eq (toString .Values.jobEvents) "false" }}
            - --job-events=false
            {{- end }}
            {{- if $fromFiles }}
            - --tls-cert=/etc/runner-gate/tls/tls.crt
            - --tls-key=/etc/runner-gate/tls/tls.key
            {{- end }}
            {{- if eq .Values.tls.mode "secret" }}
            - --tls-ca=/etc/runner-gate/tls/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ $ports.webhook }}}
            - {name: admin, containerPort: {{ $ports.admin }}}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/runner-gate/policy, readOnly: true}
            {{- if $fromFiles }}
            - {name: tls, mountPath: /etc/runner-gate/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: policy
          configMap: {name: {{ $name }}-policy}
        {{- if eq .Values.tls.mode "secret" }}
        - name: tls
          secret: {secretName: {{ required "tls.mode=secret needs tls.secretName" .Values.tls.secretName | quote }}}
        {{- else if $fromFiles }}
        - name: tls
          secret: {secretName: {{ $name }}-cert-manager}
        {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "runner-gate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "runner-gate.selector" . | nindent 6 }}
{{- end }}
