# One pod's creation, from the API server's audit log. See record_pod for the arguments.

# Drops scripts, variables, and what differs in each run for no reason of the runner's.
def scrubbed:
  {apiVersion: "v1", kind: "Pod", metadata, spec}
  | del(.metadata | .managedFields, .uid, .resourceVersion, .creationTimestamp, .generation)
  | del(.spec | (.containers, .initContainers // empty)[] | .command, .args, .env);

def facts($kind): $facts.items | map(select(.kind == $kind));

map(select(.requestObject.metadata | .labels + .annotations | .[$key]? == $value)) | last // error("no such pod")
| {
  source: $source,
  policy: $values.policy,
  nodes: (facts("Node") | map({metadata: (.metadata | {name, labels}), spec: {taints: (.spec.taints // [])}})),
  accounts: (facts("ServiceAccount") | map({metadata: (.metadata | {namespace, name})})),
  requester: .user.username,
  namespace: .objectRef.namespace,
  sent: (.requestObject | scrubbed)
} + if .responseObject.kind == "Pod" then {admitted: (.responseObject | scrubbed)} else {rejection: .responseObject.message} end
