//! A pod with only what the engine reads of it: never a variable or a command.

use serde_json::{Value, json};

use super::gitlab;
use super::placement::{Requirement, Term, Toleration};
use super::resources::PODS;
use super::view::Pod;

const MAX_LABELS: usize = 100;

pub fn outline(pod: Pod<'_>) -> Value {
    let labels: Value = pod.metadata.iter().flat_map(|metadata| metadata.labels.iter()).take(MAX_LABELS).collect();
    let owners: Value = pod.owners().iter().take(4).map(|owner| json!({"kind": &*owner.kind})).collect();
    json!({"metadata": {"name": pod.name(), "labels": labels, "ownerReferences": owners}, "spec": placement(pod)})
}

fn placement(pod: Pod<'_>) -> Value {
    let spec = pod.spec;
    let toleration = |each: &Toleration<'_>| {
        let (key, operator, value, effect) = (&*each.key, &*each.operator, &*each.value, &*each.effect);
        json!({"key": key, "operator": operator, "value": value, "effect": effect})
    };
    // Every pod has some of these, and no pool can.
    let tolerations = spec.tolerations.iter().filter(|each| !each.key.starts_with("node.kubernetes.io/"));
    let helper = format!("helper:{}-{}", gitlab::helper_arch(pod).unwrap_or("any"), gitlab::helper_os(pod));
    let mut kept = json!({
        "serviceAccountName": spec.account(),
        "nodeSelector": spec.node_selector.iter().collect::<Value>(),
        "tolerations": tolerations.map(toleration).collect::<Value>(),
        "containers": [{"name": "helper", "image": helper}],
    });
    let requests = spec.requests();
    let requests = requests.iter().filter(|(resource, _)| *resource != PODS);
    kept["resources"]["requests"] = requests.map(|(resource, amount)| (resource, amount.exactly())).collect();
    if !spec.node_name.is_empty() {
        kept["nodeName"] = json!(&*spec.node_name);
    }
    if spec.claims().next().is_some() {
        kept["volumes"] = spec.claims().map(|name| json!({"persistentVolumeClaim": {"claimName": name}})).collect();
    }
    if pod.is_privileged() {
        kept["containers"][0]["securityContext"] = json!({"privileged": true});
    }
    spec.os.iter().for_each(|os| kept["os"] = json!({"name": &*os.name}));
    if let Some(terms) = spec.required_terms() {
        let terms = json!({"nodeSelectorTerms": terms.iter().map(term).collect::<Value>()});
        kept["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    }
    // Only that there is one is kept.
    if spec.has_other_needs() {
        kept["resourceClaims"] = json!([{}]);
    }
    kept
}

fn term(term: &Term<'_>) -> Value {
    let one = |each: &Requirement<'_>| json!({"key": &*each.key, "operator": &*each.operator, "values": Vec::from_iter(each.values.iter().map(|it| &**it))});
    let list = |requirements: &[Requirement<'_>]| requirements.iter().map(one).collect::<Value>();
    json!({"matchExpressions": list(&term.match_expressions), "matchFields": list(&term.match_fields)})
}
