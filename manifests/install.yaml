# Generated from manifests/chart by scripts/generate-manifests.sh.
apiVersion: v1
kind: Namespace
metadata:
  name: runner-gate
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: runner-gate
  namespace: "runner-gate"
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: runner-gate
      app.kubernetes.io/instance: "runner-gate"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: runner-gate
  namespace: "runner-gate"
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: runner-gate-policy
  namespace: "runner-gate"
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
data:
  policy.yaml: |
    mode: audit
    pools:
    - jobs:
        arch: amd64
        serviceAccount: ci-job
      name: ci
      nodes:
        label: dedicated=gitlab-runner
        placement: prefer
        taints:
        - dedicated=gitlab-runner:NoExecute
      runners:
      - namespace: gitlab-runner
        serviceAccount: '*gitlab-runner*'
    version: 1
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: runner-gate
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, serviceaccounts]
    verbs: [list, watch]
  # A binding names its pod and nothing more (get); the periodic scan looks for strays (list); job Events follow jobs (watch).
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [00-runner-gate]
    verbs: [get, list, watch, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [runner-gate]
    verbs: [get, list, watch, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [runner-gate-backstop, runner-gate-accounts]
    verbs: [get, list, watch, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies]
    resourceNames: [runner-gate-inject, runner-gate-account]
    verbs: [get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: runner-gate
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: runner-gate}
subjects:
  - {kind: ServiceAccount, name: runner-gate, namespace: "runner-gate"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: runner-gate
  namespace: "runner-gate"
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
# The server creates by server-side apply, which is what lets `create` be limited to one name.
rules:
  # The self-check's dry run. The ConfigMap is never stored.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [runner-gate-probe]
    verbs: [create, patch]
  # The summary of decisions that `runner-gate report` reads.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [runner-gate-ledger]
    verbs: [get, create, patch]
  # The record that `runner-gate suspend` writes.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [runner-gate-suspension]
    verbs: [get, list, watch]
  # Replicas tell one another which policy they serve.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [runner-gate]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [runner-gate-tls]
    verbs: [get, list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: runner-gate
  namespace: "runner-gate"
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: runner-gate}
subjects:
  - {kind: ServiceAccount, name: runner-gate, namespace: "runner-gate"}
---
apiVersion: v1
kind: Service
metadata:
  name: runner-gate
  namespace: "runner-gate"
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: runner-gate
  namespace: "runner-gate"
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: runner-gate
      app.kubernetes.io/instance: "runner-gate"
  strategy:
    rollingUpdate:
      # On the host network a new pod may need the port that an old one holds.
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: runner-gate
        app.kubernetes.io/instance: "runner-gate"
        app.kubernetes.io/version: "0.4.0"
      annotations:
        # The server reloads its policy by itself, but only after a minute, and --wait should mean that it is in force.
        runner-gate/policy-checksum: "9e6ccbc6b296ab29ca83bbb1ec2b16a17ef8582e56a15ca4f551534b03cdaff1"
    spec:
      serviceAccountName: runner-gate
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: runner-gate
              app.kubernetes.io/instance: "runner-gate"
      securityContext:
        # No user id: OpenShift assigns its own, and elsewhere the image's applies.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: runner-gate
          image: "runner-gate:0.4.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --policy=/etc/runner-gate/policy/policy.yaml
            - --listen=:10250
            - --admin-listen=:8080
            - --name=runner-gate
          ports:
            - {name: webhook, containerPort: 10250}
            - {name: admin, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/runner-gate/policy, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: runner-gate-policy}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  # Configurations run in name order, and cloud identity webhooks must see the injected account.
  name: 00-runner-gate
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - name: inject.runner-gate.internal
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 2
    clientConfig:
      service:
        name: runner-gate
        namespace: "runner-gate"
        path: /mutate
        port: 443
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","runner-gate"]
    reinvocationPolicy: IfNeeded
    rules:
      # An update is sent here to keep what was injected, or to be rejected ahead of the backstop.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods], scope: Namespaced}
  - name: probe.runner-gate.internal
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 2
    clientConfig:
      service:
        name: runner-gate
        namespace: "runner-gate"
        path: /mutate
        port: 443
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: "runner-gate"
    objectSelector:
      matchLabels:
        runner-gate/probe: runner-gate
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps], scope: Namespaced}
    reinvocationPolicy: IfNeeded
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: runner-gate
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - name: guard.runner-gate.internal
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 2
    clientConfig:
      service:
        name: runner-gate
        namespace: "runner-gate"
        path: /validate
        port: 443
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","runner-gate"]
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods], scope: Namespaced}
  - name: bindings.runner-gate.internal
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 2
    clientConfig:
      service:
        name: runner-gate
        namespace: "runner-gate"
        path: /validate
        port: 443
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","runner-gate"]
    matchConditions:
      - name: not-the-scheduler
        expression: request.userInfo.username != "system:kube-scheduler"
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings], scope: Namespaced}
  - name: workloads.runner-gate.internal
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 2
    clientConfig:
      service:
        name: runner-gate
        namespace: "runner-gate"
        path: /validate
        port: 443
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","runner-gate"]
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets, deployments, replicasets, statefulsets], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs, jobs], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers], scope: Namespaced}
  - name: probe.runner-gate.internal
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 2
    clientConfig:
      service:
        name: runner-gate
        namespace: "runner-gate"
        path: /validate
        port: 443
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: "runner-gate"
    objectSelector:
      matchLabels:
        runner-gate/probe: runner-gate
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps], scope: Namespaced}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: runner-gate-backstop
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    # This struct is replaced whole on apply, so its defaults are spelled out to show no drift.
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","runner-gate"]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods], scope: Namespaced}
  # A policy needs a validation or an annotation to be valid. A null annotation is never written.
  auditAnnotations:
    - {key: unused, valueExpression: "null"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: runner-gate-accounts
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    # This struct is replaced whole on apply, so its defaults are spelled out to show no drift.
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","runner-gate"]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  # A policy needs a validation or an annotation to be valid. A null annotation is never written.
  auditAnnotations:
    - {key: unused, valueExpression: "null"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: runner-gate-server
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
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
      expression: request.userInfo.username == "system:serviceaccount:runner-gate:runner-gate"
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
  name: runner-gate-backstop
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: runner-gate-backstop
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: runner-gate-accounts
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: runner-gate-accounts
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: runner-gate-server
  labels:
    app.kubernetes.io/name: runner-gate
    app.kubernetes.io/instance: "runner-gate"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: runner-gate-server
  validationActions: [Deny]
