//! Sends a request through the pure engine in the order that the API server would.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use runner_gate::harness::{Engine, Route};
use serde_json::{Value, json};

use super::Seen;
use crate::support::Requester;
use crate::support::fixtures::*;

pub fn engine(policy: &Value) -> Engine {
    engine_on(policy, &nodes()).unwrap_or_else(|error| panic!("{error}: {policy}"))
}

pub fn engine_on(policy: &Value, nodes: &[Value]) -> anyhow::Result<Engine> {
    Engine::new(policy.to_string().as_bytes(), &json!(nodes).to_string(), &json!(accounts()).to_string())
}

/// The `response` of one route.
pub fn ask(engine: &Engine, route: Route, review: &Value, bound_pod: Option<&Value>) -> Value {
    let bound_pod = bound_pod.map(Value::to_string);
    let answer = engine.review(route, review.to_string().as_bytes(), bound_pod.as_deref().map(str::as_bytes)).unwrap();
    let mut answer: Value = serde_json::from_slice(&answer).unwrap();
    assert_eq!(answer["response"]["uid"], review["request"]["uid"]);
    answer["response"].take()
}

pub fn apply_patch(response: &Value, object: &mut Value) {
    let Some(encoded) = response["patch"].as_str() else { return };
    let patch: json_patch::Patch = serde_json::from_slice(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    assert!(!patch.0.is_empty() && response["patchType"] == "JSONPatch");
    json_patch::patch(object, &patch).unwrap_or_else(|error| panic!("{error}: {patch} on {object}"));
}

/// Mutation, then validation.
pub fn admit(engine: &Engine, mut review: Value, bound_pod: Option<&Value>) -> Seen {
    let mut warnings: Vec<String> = Vec::new();
    for route in [Route::Mutate, Route::Validate] {
        let response = ask(engine, route, &review, bound_pod);
        warnings.extend(
            response["warnings"].as_array().into_iter().flatten().map(|warning| warning.as_str().unwrap().to_owned()),
        );
        if response["allowed"] == false {
            assert_eq!(response["status"]["code"], 403);
            return Seen { result: Err(response["status"]["message"].as_str().unwrap().to_owned()), warnings };
        }
        apply_patch(&response, &mut review["request"]["object"]);
    }
    Seen { result: Ok(review["request"]["object"].take()), warnings }
}

pub fn create(engine: &Engine, requester: &Requester, namespace: &str, object: &Value) -> Seen {
    admit(engine, review(requester, namespace, &as_it_arrives(object), None), None)
}

/// A pod after the built-in ServiceAccount plugin, which runs before any webhook.
pub fn as_it_arrives(object: &Value) -> Value {
    let mut pod = object.clone();
    if pod["kind"] != "Pod" {
        return pod;
    }
    let spec = &mut pod["spec"];
    let account = spec["serviceAccountName"].as_str().unwrap_or("default").to_owned();
    (spec["serviceAccountName"], spec["serviceAccount"]) = (json!(account), json!(account));
    let push =
        |list: &mut Value, item: Value| *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
    push(&mut spec["volumes"], json!({"name": "kube-api-access-x7k2p", "projected": {}}));
    for field in ["initContainers", "containers"] {
        for container in spec.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten() {
            let mount =
                json!({"name": "kube-api-access-x7k2p", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
            push(&mut container["volumeMounts"], mount);
        }
    }
    pod
}

pub fn binding(pod: &Value, node: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod["metadata"]["name"]},
        "target": {"kind": "Node", "name": node},
    })
}

/// The pod after `change` is merged into it. Tolerations are appended, as an update can only add them.
pub fn updated(pod: &Value, change: &Value) -> Value {
    let mut new = pod.clone().with(change.clone());
    if let (Some(old), Some(added)) = (pod["spec"]["tolerations"].as_array(), change["spec"]["tolerations"].as_array())
    {
        new["spec"]["tolerations"] = old.iter().chain(added).cloned().collect();
    }
    new
}
