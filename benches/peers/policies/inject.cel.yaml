# The shipped policy's injection, inside the API server. It does less than runner-gate: it guards no
# node, takes the account to exist, and gives no warning about a conflict.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: inject
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: gitlab-runner
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: is-a-job
      expression: >-
        request.userInfo.username.matches("^system:serviceaccount:gitlab-runner:[^:]*gitlab-runner[^:]*$")
        && object.metadata.?labels.?pod.orValue("").matches("^runner-.*-project-[0-9]+-concurren")
  variables:
    - name: arch
      expression: >-
        object.spec.containers.exists(c, c.name == "helper" && c.image.matches(":([^/]*-)?arm64-[^/]*$"))
        ? "arm64" : "amd64"
  # One JSON patch: the API server converts the whole pod for each mutation.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: "add", path: "/metadata/labels/runner-gate~1pool", value: "ci"}]
          + (object.spec.tolerations.exists(t, t.?key.orValue("") == "dedicated" && t.?value.orValue("") == "gitlab-runner") ? [] : [
            JSONPatch{op: "add", path: "/spec/tolerations/-",
              value: {"key": "dedicated", "operator": "Equal", "value": "gitlab-runner", "effect": "NoExecute"}}])
          + (has(object.spec.nodeSelector) ? [] : [JSONPatch{op: "add", path: "/spec/nodeSelector", value: {}}])
          + (object.spec.?nodeSelector[?"kubernetes.io/arch"].hasValue() ? [] : [
            JSONPatch{op: "add", path: "/spec/nodeSelector/kubernetes.io~1arch", value: variables.arch}])
          + (has(object.spec.affinity) ? [] : [JSONPatch{op: "add", path: "/spec/affinity", value: {}}])
          + (object.spec.?affinity.?nodeAffinity.hasValue() ? [] : [
            JSONPatch{op: "add", path: "/spec/affinity/nodeAffinity",
              value: {"preferredDuringSchedulingIgnoredDuringExecution": [{
                "weight": dyn(100),
                "preference": dyn({"matchExpressions": [
                  {"key": dyn("dedicated"), "operator": dyn("In"), "values": dyn(["gitlab-runner"])}]})}]}}])
          + (object.spec.serviceAccountName != "default" ? [] : [
            JSONPatch{op: "add", path: "/spec/serviceAccountName", value: "ci-job"}])
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: inject
spec:
  policyName: inject
