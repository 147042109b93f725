# The shipped policy's injection, for OPA. It does less than runner-gate: it guards no node, takes
# the account to exist, and gives no warning about a conflict.
package webhook

mutate := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": response,
}

response := {
	"uid": input.request.uid,
	"allowed": true,
	"patchType": "JSONPatch",
	"patch": base64.encode(json.marshal(patch)),
} if {
	is_job
} else := {"uid": input.request.uid, "allowed": true}

is_job if {
	input.request.operation == "CREATE"
	input.request.namespace == "gitlab-runner"
	glob.match("system:serviceaccount:gitlab-runner:*gitlab-runner*", [":"], input.request.userInfo.username)
	regex.match(`^runner-.*-project-[0-9]+-concurren`, input.request.object.metadata.labels.pod)
}

patch := array.flatten([label, toleration, architecture, preference, account])

label := {"op": "add", "path": "/metadata/labels/runner-gate~1pool", "value": "ci"}

ci_toleration := {"key": "dedicated", "operator": "Equal", "value": "gitlab-runner", "effect": "NoExecute"}

# The API server has given every pod two tolerations by now, so the list exists.
toleration := [] if {
	ci_toleration in input.request.object.spec.tolerations
} else := {"op": "add", "path": "/spec/tolerations/-", "value": ci_toleration}

arch := "arm64" if {
	some container in input.request.object.spec.containers
	container.name == "helper"
	regex.match(`:([^/]*-)?arm64-[^/]*$`, container.image)
} else := "amd64"

architecture := {"op": "add", "path": "/spec/nodeSelector", "value": {"kubernetes.io/arch": arch}} if {
	not input.request.object.spec.nodeSelector
} else := {"op": "add", "path": "/spec/nodeSelector/kubernetes.io~1arch", "value": arch} if {
	not input.request.object.spec.nodeSelector["kubernetes.io/arch"]
} else := []

preferred := {"preferredDuringSchedulingIgnoredDuringExecution": [{
	"weight": 100,
	"preference": {"matchExpressions": [{"key": "dedicated", "operator": "In", "values": ["gitlab-runner"]}]},
}]}

preference := {"op": "add", "path": "/spec/affinity", "value": {"nodeAffinity": preferred}} if {
	not input.request.object.spec.affinity
} else := {"op": "add", "path": "/spec/affinity/nodeAffinity", "value": preferred} if {
	not input.request.object.spec.affinity.nodeAffinity
} else := []

account := {"op": "add", "path": "/spec/serviceAccountName", "value": "ci-job"} if {
	input.request.object.spec.serviceAccountName == "default"
} else := []
