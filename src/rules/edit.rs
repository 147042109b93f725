//! The changes that can be made to a pod.

use std::fmt::{self, Display};

use serde_json::{Value, json};

use crate::pod::{Pod, Term};
use crate::policy::{Label, Taint};
use crate::text::OneLine;

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Label(Label),
    Annotation(Label),
    Tolerate(Taint),
    Select(Label),
    Prefer(Label),
    /// A required affinity for one of these values of a label.
    Require(&'static str, Vec<&'static str>),
    Avoid(Label),
    Account(String),
    PullSecret(String),
    DropToken,
}

impl Edit {
    pub const PREFERRED: &str = "spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution";
    pub const REQUIRED: &str = "spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";

    /// What it puts into the pod, as Kubernetes spells it.
    pub fn value(&self) -> Value {
        match self {
            Self::Label(entry) | Self::Annotation(entry) | Self::Select(entry) => json!(entry.value),
            Self::Tolerate(Taint { key, value, effect }) => {
                json!({"key": key, "operator": "Equal", "value": value, "effect": effect})
            }
            Self::Prefer(Label { key, value }) => {
                json!({"weight": 100, "preference": {"matchExpressions": [Self::requirement(key, "In", &[value])]}})
            }
            Self::Require(key, values) => Self::requirement(key, "In", values),
            Self::Avoid(Label { key, value }) => Self::requirement(key, "NotIn", &[value]),
            Self::Account(name) => json!(name),
            Self::PullSecret(name) => json!({"name": name}),
            Self::DropToken => Value::Null,
        }
    }

    pub fn requirement(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({"key": key, "operator": operator, "values": values})
    }

    pub fn selector(&self) -> Option<&Label> {
        if let Self::Select(label) = self { Some(label) } else { None }
    }

    pub fn list(edits: &[Self]) -> String {
        edits.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
    }

    /// Whether the pod looks as this edit would leave it.
    pub fn is_in(&self, pod: Pod<'_>) -> bool {
        let spec = pod.spec;
        match self {
            Self::Label(label) => pod.label(&label.key) == Some(&label.value),
            Self::Annotation(entry) => pod.annotation(&entry.key) == Some(&entry.value),
            Self::Tolerate(taint) => spec.tolerations.iter().any(|each| {
                (&*each.key, &*each.value) == taint.pair()
                    && each.effect == taint.effect.as_ref()
                    && each.operator != "Exists"
            }),
            Self::Select(label) => spec.node_selector.get(&label.key) == Some(&label.value),
            Self::Prefer(label) => {
                let preferred = spec.node_affinity().into_iter().flat_map(|affinity| affinity.preferred.iter());
                preferred
                    .flat_map(|each| each.preference.match_expressions.iter())
                    .any(|each| each.asks_for(&label.key, &label.value))
            }
            Self::Require(key, values) => every_term(pod, |term| term.requires(key, values)),
            Self::Avoid(label) => every_term(pod, |term| term.avoids(label)),
            Self::Account(name) => spec.account() == name,
            Self::PullSecret(name) => spec.image_pull_secrets.iter().any(|each| *each.name == **name),
            Self::DropToken => spec.token_volume().is_none(),
        }
    }
}

impl Display for Edit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(label) => write!(out, "label {label}"),
            Self::Annotation(entry) => write!(out, "annotation {}", entry.key),
            Self::Require(key, values) => write!(out, "required affinity for {key}={}", values.join(" or ")),
            Self::Tolerate(taint) => write!(out, "toleration {taint}"),
            Self::Select(label) => write!(out, "node selector {label}"),
            Self::Prefer(label) => write!(out, "preferred affinity for {label}"),
            Self::Avoid(label) => write!(out, "required affinity against {label}"),
            Self::Account(name) => write!(out, "service account {name}"),
            Self::PullSecret(name) => write!(out, "image pull secret {}", OneLine(name)),
            Self::DropToken => out.write_str("no API token"),
        }
    }
}

fn every_term(pod: Pod<'_>, test: impl Fn(&Term<'_>) -> bool) -> bool {
    let mut terms = pod.spec.required_terms().unwrap_or_default().iter().filter(|term| !term.is_empty()).peekable();
    terms.peek().is_some() && terms.all(test)
}
