{{- /*
The server finds each webhook by the first word of its name, and owns two fields in it: caBundle and
the matchConditions entry "runner-gate".
*/ -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  # Configurations run in name order, and cloud identity webhooks must see the injected account.
  name: 00-{{ include "runner-gate.name" . }}
  {{- include "runner-gate.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: inject.runner-gate.internal
    {{- include "runner-gate.webhook" (list . "mutate") | nindent 4 }}
    {{- include "runner-gate.namespaceSelector" . | nindent 4 }}
    reinvocationPolicy: IfNeeded
    rules:
      # An update is sent here to keep what was injected, or to be rejected ahead of the backstop.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods], scope: Namespaced}
  {{- include "runner-gate.probe" (list . "mutate") | nindent 2 }}
    reinvocationPolicy: IfNeeded
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "runner-gate.name" . }}
  {{- include "runner-gate.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: guard.runner-gate.internal
    {{- include "runner-gate.webhook" (list . "validate") | nindent 4 }}
    {{- include "runner-gate.namespaceSelector" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods], scope: Namespaced}
  - name: bindings.runner-gate.internal
    {{- include "runner-gate.webhook" (list . "validate") | nindent 4 }}
    {{- include "runner-gate.namespaceSelector" . | nindent 4 }}
    matchConditions:
      - name: not-the-scheduler
        expression: request.userInfo.username != "system:kube-scheduler"
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings], scope: Namespaced}
  - name: workloads.runner-gate.internal
    {{- include "runner-gate.webhook" (list . "validate") | nindent 4 }}
    {{- include "runner-gate.namespaceSelector" . | nindent 4 }}
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets, deployments, replicasets, statefulsets], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs, jobs], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers], scope: Namespaced}
  {{- include "runner-gate.probe" (list . "validate") | nindent 2 }}
