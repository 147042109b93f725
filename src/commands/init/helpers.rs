//! Drafts an exception for each kind of pod that must run on a given node.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cluster::{Cluster, facts};
use crate::engine::decide::stored;
use crate::engine::decide::{Accounts, Snapshot};
use crate::engine::pod::stored::StoredPod;
use crate::engine::policy::Pattern;
use crate::engine::rules::users::ACCOUNT_PREFIX;
use crate::engine::rules::{Subject, names_nodes};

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
        let mut entry = match (name, MAKERS.iter().find(|(maker, _)| Pattern::new(maker).matches(name))) {
            (_, Some((_, reason))) => {
                json!({"requester": format!("{ACCOUNT_PREFIX}{namespace}:{name}"), "reason": reason})
            }
            // Its Deployments and CronJobs get the same tolerations, and controllers create their pods.
            ("longhorn-service-account", _) => json!({
                "serviceAccount": "longhorn-*",
                "reason": "Longhorn runs a volume's engine on the node that uses it",
            }),
            ("system-upgrade", _) => json!({
                "podLabels": {"upgrade.cattle.io/controller": "*"},
                "reason": "system-upgrade-controller upgrades each node with a Job",
            }),
            _ => continue,
        };
        entry["namespace"] = json!(namespace);
        entries.push(entry);
        covered.insert(namespace.to_owned());
    }
    let is_stray = |(violation, _): &(_, _)| *violation == stored::Violation::Stray;
    let mut pinned = BTreeSet::new();
    let visit = |pod: &StoredPod<'_>| {
        let namespace = &*pod.metadata.namespace;
        let is_pinned = !covered.contains(namespace) && names_nodes().holds(&Subject::stored(namespace, pod.pod()));
        if is_pinned && stored::violations(snapshot, namespace, pod.pod()).iter().any(is_stray) {
            pinned.insert((namespace.to_owned(), pod.spec.account().to_owned()));
        }
    };
    cluster.each_pod(Default::default(), visit).await?;
    for (namespace, account) in pinned {
        entries.push(json!({"namespace": namespace, "serviceAccount": account, "reason": "It names a pool's node"}));
    }
    Ok(entries)
}
