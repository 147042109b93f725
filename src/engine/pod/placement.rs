//! Tolerations and node affinity, with the meaning that the scheduler gives them.

use serde::de::IgnoredAny;

use super::json::{List, Text, views};
use crate::engine::policy::{Label, Taint};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// A namespace's annotation that lists the only tolerations that its pods may have.
pub const ALLOW_LIST_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/tolerationsWhitelist";

views! {
    #[derive(Hash)]
    pub struct Toleration<'a> {
        pub key: Text<'a>,
        pub operator: Text<'a>,
        pub value: Text<'a>,
        pub effect: Text<'a>,
    }

    pub struct Affinity<'a> {
        pub node_affinity: Option<NodeAffinity<'a>>,
        pod_affinity: Option<PodAffinity>,
        pod_anti_affinity: Option<PodAffinity>,
    }

    pub struct NodeAffinity<'a> {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Option<Required<'a>>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        pub preferred: List<Preferred<'a>>,
    }

    pub struct Required<'a> {
        pub node_selector_terms: List<Term<'a>>,
    }

    pub struct Preferred<'a> {
        pub preference: Term<'a>,
    }

    #[derive(Hash)]
    pub struct Term<'a> {
        pub match_expressions: List<Requirement<'a>>,
        pub match_fields: List<Requirement<'a>>,
    }

    #[derive(Hash)]
    pub struct Requirement<'a> {
        pub key: Text<'a>,
        pub operator: Text<'a>,
        pub values: List<Text<'a>>,
    }
}

#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: List<IgnoredAny>,
}

impl Affinity<'_> {
    pub fn needs_other_pods(&self) -> bool {
        self.pod_affinity.as_ref().is_some_and(|affinity| !affinity.required.is_empty())
    }

    pub fn avoids_other_pods(&self) -> bool {
        self.pod_anti_affinity.as_ref().is_some_and(|affinity| !affinity.required.is_empty())
    }
}

impl Toleration<'_> {
    /// The scheduler's own test.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || *self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect.as_ref())
            && match &*self.operator {
                "" | "Equal" => *self.value == taint.value && !self.key.is_empty(),
                "Exists" => true,
                operator => compares(&taint.value, operator, &self.value),
            }
    }
}

impl Term<'_> {
    /// An empty term matches no node.
    pub fn is_empty(&self) -> bool {
        self.match_expressions.is_empty() && self.match_fields.is_empty()
    }

    pub fn requires(&self, key: &str, values: &[&str]) -> bool {
        self.match_expressions.iter().any(|each| each.lists(key) && *each.values == *values)
    }

    /// Whether it excludes the label in the way that steering does.
    pub fn avoids(&self, label: &Label) -> bool {
        let mut expressions = self.match_expressions.iter();
        expressions.any(|each| *each.key == label.key && each.operator == "NotIn" && !each.accepts(Some(&label.value)))
    }

    pub fn excludes(&self, label: &Label) -> bool {
        self.match_expressions.iter().any(|each| *each.key == label.key && !each.accepts(Some(&label.value)))
    }
}

impl Requirement<'_> {
    /// Whether a node whose label has this value (or lacks the label) meets the requirement.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|candidate| *candidate == value));
        match &*self.operator {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            operator => value.zip(self.values.first()).is_some_and(|(value, bound)| compares(value, operator, bound)),
        }
    }

    /// Whether it lets the pod onto no node but those with this label.
    pub fn asks_for(&self, key: &str, value: &str) -> bool {
        self.lists(key) && self.values.iter().all(|each| *each == value)
    }

    pub fn lists(&self, key: &str) -> bool {
        self.key == key && self.operator == "In" && !self.values.is_empty()
    }
}

fn compares(value: &str, operator: &str, bound: &str) -> bool {
    match (value.parse::<i64>(), operator, bound.parse::<i64>()) {
        (Ok(value), "Gt", Ok(bound)) => value > bound,
        (Ok(value), "Lt", Ok(bound)) => value < bound,
        _ => false,
    }
}
