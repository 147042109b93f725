//! Sends one generated request to both the API server and the engine.

use runner_gate::harness::Engine;
use serde_json::{Value, json};

use crate::cases::generated::{Generator, NODES, Request};
use crate::cases::{BREAK_GLASS, Seen, offline};
use crate::named_cases::{collection, seen};
use crate::support::Cluster;
use crate::support::fixtures::*;

pub struct Tried {
    pub review: Value,
    pub bound_pod: Option<Value>,
    pub live: Seen,
    pub offline: Seen,
}

/// A creation, an update, a binding or a workload.
pub fn try_generated(cluster: &Cluster, generator: &mut Generator, engine: &Engine) -> Tried {
    let Request { requester, namespace, pod } = generator.request();
    let api = cluster.api.acting_as(requester.clone());
    let path = format!("/api/v1/namespaces/{namespace}/pods/{}", pod["metadata"]["name"].as_str().unwrap());
    let store = |pod: &Value| cluster.api.acting_as(BREAK_GLASS).create_pod(namespace, pod).ok();
    let is_bound = pod["spec"].get("nodeName").is_some();
    let (mut old, mut bound_pod) = (None, None);
    let (object, answer) = match generator.0.u8(..12) {
        0..=2 => {
            // Only a gated pod can gain a selector or an affinity, and only where it had none.
            let (mut added, can_narrow) = (generator.placement(), !is_bound && generator.one_in(2));
            let gates = can_narrow.then(|| json!([{"name": "queue"}]));
            let stored = old.insert(store(&pod.with_spec(json!({"schedulingGates": gates}))));
            for field in ["nodeSelector", "affinity"] {
                if !can_narrow || stored["spec"][field].as_object().is_some_and(|present| !present.is_empty()) {
                    added = added.with(json!({field: null}));
                }
            }
            let new = offline::updated(stored, &json!({"spec": added}));
            (new.clone(), api.send("PUT", &format!("{path}?dryRun=All"), &new))
        }
        3 if !is_bound => {
            let binding = offline::binding(bound_pod.insert(store(&pod)), generator.pick(&NODES));
            (binding.clone(), api.send("POST", &format!("{path}/binding?dryRun=All"), &binding))
        }
        4 | 5 => {
            let object = workload_of(generator.pick(&["Deployment", "DaemonSet", "CronJob"]), pod);
            (object.clone(), api.send("POST", &format!("{}?dryRun=All", collection(&object, namespace)), &object))
        }
        _ => (offline::as_it_arrives(&pod), api.try_pod(namespace, &pod)),
    };
    if old.is_some() || bound_pod.is_some() {
        cluster.api.delete(&path).ok();
    }
    let review = review(&requester, namespace, &object, old.as_ref());
    Tried { live: seen(answer), offline: offline::admit(engine, review.clone(), bound_pod.as_ref()), review, bound_pod }
}

fn workload_of(kind: &str, pod: Value) -> Value {
    let restarts = if kind == "CronJob" { "Never" } else { "Always" };
    let mut object = workload(kind, "web", &pod.with_spec(json!({"restartPolicy": restarts})));
    if kind == "CronJob" {
        let template = object["spec"]["template"].take();
        object["apiVersion"] = json!("batch/v1");
        object["spec"] = json!({"schedule": "0 0 * * *", "jobTemplate": {"spec": {"template": template}}});
    }
    object
}
