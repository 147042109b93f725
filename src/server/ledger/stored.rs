//! The ledger's ConfigMap, for a command.

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;

use super::{KEY, Ledger};
use crate::cluster::{ApiError, Cluster};

/// Reads the stored ledger, which is empty before the first write.
pub async fn read(cluster: &Cluster) -> anyhow::Result<Ledger> {
    let (namespace, name) = (&cluster.installation.namespace, cluster.installation.child("ledger"));
    let read = async {
        let stored = cluster.within::<ConfigMap>(namespace).get_opt(&name).await.map_err(ApiError::from)?;
        let json = stored.and_then(|stored| stored.data?.remove(KEY));
        anyhow::Ok(json.map(|json| Ledger::parse(&json)).transpose()?.unwrap_or_default())
    };
    read.await.with_context(|| format!("cannot read the ledger in ConfigMap {namespace}/{name}"))
}
