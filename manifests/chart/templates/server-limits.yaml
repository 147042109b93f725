{{- /*
RBAC cannot limit a patch to some fields. Without this, the server's account could point a webhook at every Secret.
It concerns that account alone, so it can fail closed.
*/ -}}
{{- $name := include "runner-gate.name" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-server
  labels:
    {{- include "runner-gate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        scope: Cluster
  matchConditions:
    - name: by-the-server
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
    # The configuration after the change and before it, as plain maps.
    - name: both
      expression: "[dyn(object), dyn(oldObject)]"
    - name: metadata
      expression: |-
        variables.both.map(c, ["labels", "annotations", "ownerReferences", "finalizers"].map(k, c.metadata[?k]))
    - name: others
      expression: |-
        variables.both.map(c, c.?webhooks.orValue([]).map(w, [
          dyn(w.clientConfig.?url), dyn(w.clientConfig.?service),
          dyn(w.?matchConditions.orValue([]).filter(m, !(m.name in ["runner-gate", "runner-gate/not-suspended"])))
        ]))
  validations:
    - message: runner-gate's server may change only caBundle and its own matchConditions
      reason: Forbidden
      expression: |-
        variables.metadata[0] == variables.metadata[1] && variables.others[0] == variables.others[1]
        && variables.both.all(a, variables.both.all(b, a.?webhooks.orValue([]).all(w, b.webhooks.exists(other,
          w.all(k, k in ["clientConfig", "matchConditions"] || (k in other && other[k] == w[k]))))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-server
  labels:
    {{- include "runner-gate.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-server
  validationActions: [Deny]
