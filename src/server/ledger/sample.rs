//! What the ledger keeps of a pod: its name, its labels and its placement. Never a variable or a command, and of
//! its volumes only the names of claims.

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use crate::engine::pod::{Pod, Spec, outline};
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
