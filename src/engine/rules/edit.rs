//! The changes that can be made to a pod.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::engine::pod::{Pod, Term};
use crate::engine::policy::{Label, Taint};
use crate::engine::text::OneLine;

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Edit {
    #[display("label {_0}")]
    Label(Label),
    #[display("annotation {}", _0.key)]
    Annotation(Label),
    #[display("toleration {_0}")]
    Tolerate(Taint),
    #[display("node selector {_0}")]
    Select(Label),
    #[display("preferred affinity for {_0}")]
    Prefer(Label),
    /// A required affinity for one of these values of a label.
    #[display("required affinity for {_0}={}", _1.join(" or "))]
    Require(&'static str, Vec<&'static str>),
    #[display("required affinity against {_0}")]
    Avoid(Label),
    #[display("service account {_0}")]
    Account(String),
    #[display("image pull secret {}", OneLine(_0))]
    PullSecret(String),
    #[display("no API token")]
    DropToken,
}

impl Edit {
    pub const PREFERRED: &str = "spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution";
    pub const REQUIRED: &str = "spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";

    /// What it puts into the pod, as Kubernetes spells it.
    pub fn value(&self) -> Value {
        match self {
            Self::Label(entry) | Self::Annotation(entry) | Self::Select(entry) => json!(entry.value),
            Self::Tolerate(taint) if taint.is_for_any_value() => {
                json!({"key": taint.key, "operator": "Exists", "effect": taint.effect})
            }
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

    pub fn is_of_account(&self) -> bool {
        matches!(self, Self::Account(_) | Self::PullSecret(_) | Self::DropToken)
    }

    pub fn list(edits: &[Self]) -> String {
        edits.iter().join(", ")
    }

    /// Whether the pod looks as this edit would leave it.
    pub fn is_in(&self, pod: Pod<'_>) -> bool {
        let spec = pod.spec;
        match self {
            Self::Label(label) => pod.label(&label.key) == Some(&label.value),
            Self::Annotation(entry) => pod.annotation(&entry.key) == Some(&entry.value),
            Self::Tolerate(taint) => spec.tolerations.iter().any(|each| {
                let value = if each.operator == "Exists" { Taint::ANY_VALUE } else { &each.value };
                (&*each.key, value) == taint.pair() && each.effect == taint.effect.as_ref()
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

fn every_term(pod: Pod<'_>, test: impl Fn(&Term<'_>) -> bool) -> bool {
    let mut terms = pod.spec.required_terms().unwrap_or_default().iter().filter(|term| !term.is_empty()).peekable();
    terms.peek().is_some() && terms.all(test)
}
