//! The DaemonSets that need `exempt.daemonSetNamespaces`.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::DaemonSet;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::Cluster;
use crate::engine::decide::{Engine, Snapshot};
use crate::engine::pod::Object;
use crate::engine::rules::users::DAEMON_SET_CONTROLLER;
use crate::engine::rules::{Action, Reason, Requester, Rules};

#[derive(derive_more::Display)]
#[display("{namespace}/{name}")]
pub struct OnPool {
    pub namespace: String,
    pub name: String,
    pub pool: String,
    /// It names the pool's taint, label or nodes, where an add-on only tolerates everything.
    pub aims: bool,
}

/// Those whose pods would be rejected if no namespace were listed.
pub async fn on_pools(cluster: &Cluster, snapshot: &Snapshot) -> anyhow::Result<Vec<OnPool>> {
    let mut policy = snapshot.rules.policy.clone();
    policy.exempt.daemon_set_namespaces.clear();
    let strict = snapshot.with(Arc::new(Rules::new(policy)), Arc::clone(&snapshot.nodes));
    let mut found = Vec::new();
    cluster.each::<DaemonSet, Value>(|daemon_set| found.extend(judge(&strict, &daemon_set))).await?;
    Ok(found)
}

fn judge(snapshot: &Snapshot, daemon_set: &Value) -> Option<OnPool> {
    let object = Object::deserialize(daemon_set).ok()?;
    let metadata = object.metadata.as_ref()?;
    let requester = Requester { user: DAEMON_SET_CONTROLLER, groups: &[], namespace: &metadata.namespace };
    let mut rejections = Engine::new(snapshot).validate(requester, object.template()?);
    rejections.retain(|decision| decision.action == Action::Reject);
    let rejection = rejections.iter().min_by_key(|decision| decision.reason == Reason::ToleratesPool)?;
    Some(OnPool {
        namespace: metadata.namespace.to_string(),
        name: metadata.name.to_string(),
        pool: rejection.pool.name.clone(),
        aims: rejection.reason != Reason::ToleratesPool,
    })
}
