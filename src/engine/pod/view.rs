//! An object, borrowed from its JSON.
//!
//! Other fields are skipped without being built, so neither their size nor their depth can fail a review.

use serde::de::IgnoredAny;

use super::baseline::{Handler, Lifecycle, Port, SecurityContext};
use super::json::{List, Map, Text, or_default, views};
use super::placement::{Affinity, NodeAffinity, Term, Toleration};
use super::resources::{Quantity, Requirements};
use crate::engine::policy::{ARCH_LABELS, ARCHITECTURES, Label, Taint};

pub const POOL_LABEL: &str = "runner-gate/pool";
pub const APPLICATION_LABELS: [&str; 2] = ["app.kubernetes.io/name", "app"];
/// A confined job's label, which names the pool whose nodes the job must stay on.
pub const CONFINED_LABEL: &str = "runner-gate/confined";
/// The most entries in each map and list that a confined job's author may be able to fill.
pub const MAX_JOB_ENTRIES: usize = 1000;
/// It leaves room for what is injected.
pub const MAX_JOB_ANNOTATION_BYTES: usize = 200 << 10;
pub const CROWD: &str =
    "the limit is 1000 labels, annotations, tolerations or selector entries, and 200 KiB of annotations";
/// The API server refuses a pod whose annotations are larger.
pub const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// How the API server names the token's volume, and where it mounts it.
pub const TOKEN_VOLUME: &str = "kube-api-access-";
pub const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

views! {
    /// One shape for every kind that we are sent, so that a review is read in a single pass.
    pub struct Object<'a> {
        pub metadata: Option<Metadata<'a>>,
        pub spec: Option<Spec<'a>>,
        /// The node that a binding names.
        pub target: Named<'a>,
    }

    pub struct Metadata<'a> {
        pub name: Text<'a>,
        pub generate_name: Text<'a>,
        pub namespace: Text<'a>,
        pub uid: Text<'a>,
        pub creation_timestamp: Text<'a>,
        pub deletion_timestamp: Text<'a>,
        pub labels: Map<'a>,
        pub annotations: Map<'a>,
        pub owner_references: List<Owner<'a>>,
    }

    pub struct Owner<'a> {
        pub kind: Text<'a>,
        pub name: Text<'a>,
    }

    pub struct Spec<'a> {
        pub node_name: Text<'a>,
        pub os: Option<Named<'a>>,
        pub node_selector: Map<'a>,
        pub affinity: Option<Affinity<'a>>,
        pub tolerations: List<Toleration<'a>>,
        pub service_account_name: Text<'a>,
        /// The deprecated twin of `serviceAccountName`.
        pub service_account: Text<'a>,
        pub automount_service_account_token: Option<bool>,
        pub image_pull_secrets: List<Named<'a>>,
        pub host_network: Option<bool>,
        #[serde(rename = "hostPID")]
        pub host_pid: Option<bool>,
        #[serde(rename = "hostIPC")]
        pub host_ipc: Option<bool>,
        pub security_context: Option<Box<SecurityContext<'a>>>,
        pub volumes: List<Volume<'a>>,
        pub init_containers: List<Container<'a>>,
        pub containers: List<Container<'a>>,
        #[serde(deserialize_with = "or_default")]
        pub resources: Requirements<'a>,
        pub overhead: Map<'a, Quantity>,
        pub scheduler_name: Text<'a>,
        pub scheduling_gates: List<Named<'a>>,
        pub topology_spread_constraints: List<Spread<'a>>,
        pub resource_claims: List<IgnoredAny>,
        pub template: Option<Box<Object<'a>>>,
        pub job_template: Option<Box<Object<'a>>>,
    }

    pub struct Named<'a> {
        pub name: Text<'a>,
    }

    pub struct Spread<'a> {
        pub when_unsatisfiable: Text<'a>,
    }

    pub struct Container<'a> {
        pub name: Text<'a>,
        pub image: Text<'a>,
        #[serde(deserialize_with = "or_default")]
        pub resources: Requirements<'a>,
        pub restart_policy: Text<'a>,
        pub volume_mounts: List<Mount<'a>>,
        pub security_context: Option<Box<SecurityContext<'a>>>,
        pub ports: List<Port>,
        pub liveness_probe: Option<Box<Handler<'a>>>,
        pub readiness_probe: Option<Box<Handler<'a>>>,
        pub startup_probe: Option<Box<Handler<'a>>>,
        pub lifecycle: Option<Lifecycle<'a>>,
    }

    pub struct Volume<'a> {
        pub name: Text<'a>,
        pub host_path: Option<IgnoredAny>,
        pub ephemeral: Option<IgnoredAny>,
        pub persistent_volume_claim: Option<Claim<'a>>,
    }

    pub struct Claim<'a> {
        pub claim_name: Text<'a>,
    }

    pub struct Mount<'a> {
        pub name: Text<'a>,
        pub mount_path: Text<'a>,
    }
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

    pub fn annotation(self, key: &str) -> Option<&'r str> {
        self.metadata?.annotations.get(key)
    }

    pub fn annotation_bytes(self) -> usize {
        let annotations = self.metadata.iter().flat_map(|metadata| metadata.annotations.iter());
        annotations.map(|(key, value)| key.len() + value.len()).sum()
    }

    pub fn is_crowded(self) -> bool {
        let of_metadata = self.metadata.map_or(0, |it| it.labels.iter().len().max(it.annotations.iter().len()));
        let of_spec = self.spec.tolerations.len().max(self.spec.node_selector.iter().len());
        of_metadata.max(of_spec) > MAX_JOB_ENTRIES || self.annotation_bytes() > MAX_JOB_ANNOTATION_BYTES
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
        let index = self.volumes.iter().position(|volume| volume.name.starts_with(TOKEN_VOLUME))?;
        let mounts =
            self.init_containers.iter().chain(&*self.containers).flat_map(|container| &*container.volume_mounts);
        let mut token_mounts = mounts.filter(|mount| mount.name == self.volumes[index].name);
        token_mounts.all(|mount| mount.mount_path == TOKEN_PATH).then_some(index)
    }

    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.volumes.iter().filter_map(|volume| Some(&*volume.persistent_volume_claim.as_ref()?.claim_name))
    }

    /// The labels that each of its nodes must have, by the selector or by every term of the affinity.
    pub fn required_labels(&self) -> impl Iterator<Item = Label> {
        let terms = self.required_terms().unwrap_or_default();
        let candidates = terms.first().into_iter().flat_map(|term| term.match_expressions.iter());
        let is_in_every_term = move |(key, value): &(&str, &str)| {
            terms.iter().all(|term| term.match_expressions.iter().any(|each| each.asks_for(key, value)))
        };
        let by_affinity =
            candidates.filter_map(|each| Some((&*each.key, &**each.values.first()?))).filter(is_in_every_term);
        self.node_selector.iter().chain(by_affinity).filter_map(|(key, value)| Label::new(key, value).ok())
    }

    pub fn required_arch(&self) -> Option<&'static str> {
        let required = self.required_labels().find(|label| ARCH_LABELS.contains(&&*label.key))?;
        ARCHITECTURES.into_iter().find(|arch| *arch == required.value)
    }

    /// By a toleration that has the taint's key, and so was written with such nodes in mind.
    pub fn tolerates_by_key(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| !toleration.key.is_empty() && toleration.tolerates(taint))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }
}
