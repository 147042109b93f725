//! Drafts an exception for each kind of pod that must run on a given node.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cluster::pods::StoredPod;
use crate::cluster::{Cluster, facts};
use crate::decide::stored::{self, Violation};
use crate::decide::{Accounts, Snapshot};
use crate::policy::Pattern;
use crate::rules::{Subject, names_nodes};

/// Add-ons whose pods come and go, and so are known by the account that makes them.
const MAKERS: [(&str, &str); 5] = [
    ("*local-path-provisioner*", "local-path makes and removes a volume on its node"),
    ("*localpv-provisioner", "OpenEBS makes and removes a volume on its node"),
    ("velero", "Velero reads and restores a volume on its node"),
    ("velero-server", "Velero reads and restores a volume on its node"),
    ("nvidia-operator-validator", "The NVIDIA operator tests each GPU node"),
];

/// `snapshot` holds the drafted pools.
pub async fn exceptions(cluster: &Cluster, snapshot: &Snapshot) -> anyhow::Result<Vec<Value>> {
    let accounts = facts::list::<Accounts>(cluster).await?;
    let accounts: BTreeSet<(&str, &str)> =
        accounts.names().filter(|(namespace, _)| *namespace != "kube-system").collect();
    let (mut entries, mut covered) = (Vec::new(), BTreeSet::new());
    for (namespace, name) in accounts {
        let entry = match MAKERS.iter().find(|(maker, _)| Pattern::new(maker).matches(name)) {
            Some((_, reason)) => {
                json!({
                    "namespace": namespace, "requester": format!("system:serviceaccount:{namespace}:{name}"),
                    "reason": reason,
                })
            }
            // Its Deployments and CronJobs get the same tolerations, and controllers create their pods.
            None if name == "longhorn-service-account" => {
                json!({
                    "namespace": namespace, "serviceAccount": "longhorn-*",
                    "reason": "Longhorn runs a volume's engine on the node that uses it",
                })
            }
            None if name == "system-upgrade" => {
                json!({
                    "namespace": namespace, "podLabels": {"upgrade.cattle.io/controller": "*"},
                    "reason": "system-upgrade-controller upgrades each node with a Job",
                })
            }
            None => continue,
        };
        entries.push(entry);
        covered.insert(namespace.to_owned());
    }
    let mut pinned = BTreeSet::new();
    let visit = |pod: &StoredPod<'_>| {
        let namespace = &*pod.metadata.namespace;
        let is_pinned = !covered.contains(namespace) && names_nodes().holds(&Subject::stored(namespace, pod.pod()));
        if is_pinned
            && stored::violations(snapshot, namespace, pod.pod())
                .iter()
                .any(|(violation, _)| *violation == Violation::Stray)
        {
            pinned.insert((namespace.to_owned(), pod.spec.account().to_owned()));
        }
    };
    cluster.each_pod(visit, |_| {}).await?;
    let of_pod = |(namespace, account)| {
        json!({
            "namespace": namespace, "serviceAccount": account, "reason": "It names a pool's node",
        })
    };
    Ok(entries.into_iter().chain(pinned.into_iter().map(of_pod)).collect())
}
