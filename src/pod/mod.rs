//! The few fields that we read of a pod, a workload or a binding.
//!
//! Everything else is skipped without being built, so neither its size nor its depth can fail a review.

pub mod gitlab;
mod json;

use serde::Deserialize;

pub use json::{List, MAX_ENTRIES, Map, Text, parse_bounded};

use crate::policy::Taint;

pub const POOL_LABEL: &str = "runner-gate/pool";

/// One shape for every kind that we are sent, so that a review is read in a single pass.
#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Object<'a> {
    pub metadata: Option<Metadata<'a>>,
    pub spec: Option<Spec<'a>>,
    /// The node that a binding names.
    pub target: Named<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Metadata<'a> {
    pub name: Text<'a>,
    pub generate_name: Text<'a>,
    pub namespace: Text<'a>,
    pub uid: Text<'a>,
    pub creation_timestamp: Text<'a>,
    pub labels: Map<'a>,
    pub annotations: Option<Annotations<'a>>,
    pub owner_references: List<Owner<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Annotations<'a> {
    #[serde(rename = "job.runner.gitlab.com/url")]
    pub job_url: Option<Text<'a>>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<Text<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Owner<'a> {
    pub kind: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Spec<'a> {
    pub node_name: Text<'a>,
    pub node_selector: Map<'a>,
    pub affinity: Option<Affinity<'a>>,
    pub tolerations: List<Toleration<'a>>,
    pub service_account_name: Text<'a>,
    /// The deprecated twin of `serviceAccountName`.
    pub service_account: Text<'a>,
    pub automount_service_account_token: Option<bool>,
    pub image_pull_secrets: List<Named<'a>>,
    pub volumes: List<Named<'a>>,
    pub init_containers: List<Container<'a>>,
    pub containers: List<Container<'a>>,
    pub template: Option<Box<Object<'a>>>,
    pub job_template: Option<Box<Object<'a>>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Named<'a> {
    pub name: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Container<'a> {
    pub name: Text<'a>,
    pub image: Text<'a>,
    pub volume_mounts: List<Mount<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Mount<'a> {
    pub name: Text<'a>,
    pub mount_path: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Toleration<'a> {
    pub key: Text<'a>,
    pub operator: Text<'a>,
    pub value: Text<'a>,
    pub effect: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Affinity<'a> {
    pub node_affinity: Option<NodeAffinity<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct NodeAffinity<'a> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<Required<'a>>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: List<Preferred<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Required<'a> {
    pub node_selector_terms: List<Term<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Preferred<'a> {
    pub preference: Term<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Term<'a> {
    pub match_expressions: List<Requirement<'a>>,
    pub match_fields: List<Requirement<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Requirement<'a> {
    pub key: Text<'a>,
    pub operator: Text<'a>,
    pub values: List<Text<'a>>,
}

/// An object that has the two parts of a pod.
#[derive(Clone, Copy, Debug)]
pub struct Pod<'r> {
    pub metadata: Option<&'r Metadata<'r>>,
    pub spec: &'r Spec<'r>,
}

impl<'r> Object<'r> {
    pub fn pod(&'r self) -> Option<Pod<'r>> {
        Some(Pod { metadata: self.metadata.as_ref(), spec: self.spec.as_ref()? })
    }

    /// The pod that a workload stamps out.
    pub fn template(&'r self) -> Option<Pod<'r>> {
        let spec = self.spec.as_ref()?;
        match &spec.job_template {
            Some(job) => job.template(),
            None => spec.template.as_ref()?.pod(),
        }
    }
}

impl Metadata<'_> {
    /// At mutation a generated name is still empty.
    pub fn name_or_prefix(&self) -> &str {
        if self.name.is_empty() { &self.generate_name } else { &self.name }
    }
}

impl<'r> Pod<'r> {
    pub fn name(self) -> &'r str {
        self.metadata.map_or("", Metadata::name_or_prefix)
    }

    pub fn label(self, key: &str) -> Option<&'r str> {
        self.metadata?.labels.get(key)
    }

    pub fn annotations(self) -> Option<&'r Annotations<'r>> {
        self.metadata?.annotations.as_ref()
    }

    pub fn owners(self) -> &'r [Owner<'r>] {
        self.metadata.map_or(&[], |metadata| &metadata.owner_references)
    }
}

impl<'a> Spec<'a> {
    pub fn account(&self) -> &str {
        [&self.service_account_name, &self.service_account]
            .into_iter()
            .find(|name| !name.is_empty())
            .map_or("default", |name| name)
    }

    pub fn node_affinity(&self) -> Option<&NodeAffinity<'a>> {
        self.affinity.as_ref()?.node_affinity.as_ref()
    }

    /// `None` allows every node; an empty list allows none.
    pub fn required_terms(&self) -> Option<&[Term<'a>]> {
        Some(&self.node_affinity()?.required.as_ref()?.node_selector_terms)
    }

    /// The index of the API token's volume, if the API server added it and the pod put it to no use of its own.
    pub fn token_volume(&self) -> Option<usize> {
        let index = self.volumes.iter().position(|volume| volume.name.starts_with("kube-api-access-"))?;
        let mounts =
            self.init_containers.iter().chain(&*self.containers).flat_map(|container| &*container.volume_mounts);
        let mut token_mounts = mounts.filter(|mount| mount.name == self.volumes[index].name);
        token_mounts.all(|mount| mount.mount_path == "/var/run/secrets/kubernetes.io/serviceaccount").then_some(index)
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }
}

impl Toleration<'_> {
    /// The scheduler's own test.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || *self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect.as_str())
            && match &*self.operator {
                "" | "Equal" => *self.value == taint.value && !self.key.is_empty(),
                "Exists" => true,
                operator => compares(&taint.value, operator, &self.value),
            }
    }

    /// Whether it was written for this very taint, whatever the effect.
    pub fn names(&self, taint: &Taint) -> bool {
        *self.key == taint.key
            && match &*self.operator {
                "" | "Equal" => *self.value == taint.value,
                "Exists" => taint.value.is_empty(),
                _ => false,
            }
    }
}

impl Term<'_> {
    /// An empty term matches no node.
    pub fn is_empty(&self) -> bool {
        self.match_expressions.is_empty() && self.match_fields.is_empty()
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

    /// Whether this is `key operator [value]` and nothing wider.
    pub fn is_only(&self, key: &str, operator: &str, value: &str) -> bool {
        self.key == key
            && self.operator == operator
            && !self.values.is_empty()
            && self.values.iter().all(|each| *each == value)
    }
}

fn compares(value: &str, operator: &str, bound: &str) -> bool {
    match (value.parse::<i64>(), operator, bound.parse::<i64>()) {
        (Ok(value), "Gt", Ok(bound)) => value > bound,
        (Ok(value), "Lt", Ok(bound)) => value < bound,
        _ => false,
    }
}
