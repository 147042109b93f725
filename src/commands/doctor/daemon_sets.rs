//! Whether a DaemonSet uses the wildcard in `exempt.daemonSetNamespaces` to aim at a pool.

use std::collections::BTreeSet;

use super::item::{Item, advice, ok};
use crate::cluster::Cluster;
use crate::commands::shared::daemon_sets::on_pools;
use crate::engine::decide::Snapshot;
use crate::engine::text::some_of;

pub async fn examine(cluster: &Cluster, snapshot: &Snapshot) -> anyhow::Result<Vec<Item>> {
    let policy = &snapshot.rules.policy;
    let is_open = policy.exempt.daemon_set_namespaces.iter().any(|pattern| pattern.as_str() == "*");
    if !is_open || !policy.pools.iter().any(|pool| pool.has_nodes()) {
        return Ok(Vec::new());
    }
    let found = on_pools(cluster, snapshot).await?;
    let aiming: Vec<String> =
        found.iter().filter(|it| it.aims).map(|it| format!("{it} (pool \"{}\")", it.pool)).collect();
    if aiming.is_empty() {
        return Ok(vec![ok("none aims at a pool")]);
    }
    let in_use: BTreeSet<&String> = found.iter().map(|each| &each.namespace).collect();
    Ok(vec![advice(
        format!("a DaemonSet in any namespace may aim at a pool, and these do: {}", some_of(aiming)),
        format!(
            "List the namespaces that you trust in exempt.daemonSetNamespaces. Today's are {}.",
            serde_json::json!(in_use)
        ),
    )])
}
