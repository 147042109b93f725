//! What the ledger keeps of a pod: its name, its labels and its placement. Never a variable or a command, and of
//! its volumes only the names of claims.

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use crate::engine::pod::{Pod, Requirement, Spec, Term, Toleration, gitlab};
use crate::engine::rules::Edit;
use crate::engine::rules::users::controller_of;
use crate::engine::text::clip;

/// What a runner's jobs are called in place of a workload.
pub const JOBS: &str = "jobs";
const MAX_PARTS: usize = 100;
const MAX_BYTES: usize = 8 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    pub groups: Vec<String>,
    metadata: Box<RawValue>,
    spec: Box<RawValue>,
}

/// The kind and the name of what the pod belongs to.
pub fn workload(pod: Pod<'_>) -> (&str, &str) {
    let Some(metadata) = pod.metadata else { return ("Pod", "") };
    let Some(owner) =
        pod.owners().first().filter(|it| controller_of(&it.kind).is_some() || metadata.generate_name.is_empty())
    else {
        return if metadata.generate_name.is_empty() {
            ("Pod", &metadata.name)
        } else {
            ("Pods", &metadata.generate_name)
        };
    };
    // A CronJob ends its Jobs' names in the minutes since 1970.
    let is_minute = |suffix: &str| suffix.len() >= 8 && suffix.bytes().all(|byte| byte.is_ascii_digit());
    match (&*owner.kind, owner.name.rsplit_once('-')) {
        ("ReplicaSet", Some((name, hash))) if pod.label("pod-template-hash") == Some(hash) => ("Deployment", name),
        ("Job", Some((name, suffix))) if is_minute(suffix) => ("CronJob", name),
        (kind, _) => (kind, &owner.name),
    }
}

pub(super) fn is_small(spec: &Spec<'_>) -> bool {
    let terms = spec.required_terms().unwrap_or_default();
    let requirements = terms.iter().flat_map(|term| term.match_expressions.iter().chain(&*term.match_fields));
    let affinity = terms.len() + requirements.map(|each| each.values.len() + 1).sum::<usize>();
    spec.tolerations.len() + spec.node_selector.iter().len() + affinity <= MAX_PARTS
}

impl Sample {
    /// `None` for a pod that is too large.
    pub(super) fn of<'g>(pod: Pod<'_>, groups: impl Iterator<Item = &'g str>) -> Option<Self> {
        let whole = is_small(pod.spec).then(|| outline(pod))?;
        let sample = Self {
            groups: groups.take(MAX_PARTS).map(|group| clip(group).into()).collect(),
            metadata: to_raw_value(&whole["metadata"]).ok()?,
            spec: to_raw_value(&whole["spec"]).ok()?,
        };
        (serde_json::to_vec(&sample).ok()?.len() <= MAX_BYTES).then_some(sample)
    }

    pub fn pod(&self) -> Value {
        json!({"metadata": self.metadata, "spec": self.spec})
    }

    pub(super) fn labels(&self) -> Map<String, Value> {
        self.pod()["metadata"]["labels"].as_object().cloned().unwrap_or_default()
    }

    /// An exception that goes by a label must not seem to admit pods that lacked it.
    pub(super) fn with_labels_shared_by(self, other: &Self) -> Self {
        let (mut metadata, others) = (self.pod()["metadata"].take(), other.labels());
        metadata["labels"] = self.labels().into_iter().filter(|(key, value)| others.get(key) == Some(value)).collect();
        Self { metadata: to_raw_value(&metadata).unwrap_or(self.metadata), ..self }
    }

    pub fn placement(&self) -> &str {
        self.spec.get()
    }
}

/// A pod with only what the engine reads of it.
pub fn outline(pod: Pod<'_>) -> Value {
    let labels: Value = pod.metadata.iter().flat_map(|metadata| metadata.labels.iter()).take(MAX_PARTS).collect();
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
    kept
}

fn term(term: &Term<'_>) -> Value {
    let one = |each: &Requirement<'_>| {
        Edit::requirement(&each.key, &each.operator, &Vec::from_iter(each.values.iter().map(|it| &**it)))
    };
    let list = |requirements: &[Requirement<'_>]| requirements.iter().map(one).collect::<Value>();
    json!({"matchExpressions": list(&term.match_expressions), "matchFields": list(&term.match_fields)})
}
