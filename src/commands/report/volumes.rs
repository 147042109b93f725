//! The nodes to which a bound claim ties its pod.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::PersistentVolume;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::engine::decide::Nodes;
use crate::engine::decide::scheduling::allowed_nodes;
use crate::engine::pod::Spec;
use crate::engine::text::json::text;

/// A pod spec with each volume's affinity, by the namespace and name of its claim.
pub struct Volumes(BTreeMap<(String, String), Value>);

impl Volumes {
    pub async fn list(cluster: &Cluster) -> anyhow::Result<Self> {
        let mut volumes = BTreeMap::new();
        let keep = |volume: Value| {
            let (claim, required) = (&volume["spec"]["claimRef"], &volume["spec"]["nodeAffinity"]["required"]);
            let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
            let spec = json!({"affinity": affinity, "tolerations": [{"operator": "Exists"}]});
            volumes.insert((text(&claim["namespace"]).into(), text(&claim["name"]).into()), spec);
        };
        cluster.each::<PersistentVolume, _>(keep).await?;
        Ok(Self(volumes))
    }

    /// For each of the pod's claims, and each claim whose name has one of the prefixes, the nodes that can mount it.
    pub fn reach<'n>(
        &self,
        namespace: &str,
        pod: &Spec<'_>,
        prefixes: &[String],
        nodes: &'n Nodes,
    ) -> Vec<BTreeSet<&'n str>> {
        let named = pod.claims().filter_map(|name| self.0.get(&(namespace.to_owned(), name.to_owned())));
        let numbered = prefixes.iter().flat_map(|prefix| {
            let from = self.0.range((namespace.to_owned(), prefix.clone())..);
            from.take_while(move |((its, name), _)| its == namespace && name.starts_with(prefix)).map(|(_, spec)| spec)
        });
        let specs = named.chain(numbered).filter_map(|spec| Spec::deserialize(spec).ok());
        specs.map(|spec| allowed_nodes(&spec, nodes).iter().map(|node| &*node.name).collect()).collect()
    }
}
