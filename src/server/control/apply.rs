//! Writes the server's own objects, and the few fields that it owns in objects that the manifests own.

use std::fmt::Debug;

use anyhow::Context;
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::policies::resource;
use crate::cluster::registration::{Configuration, Registration};
use crate::cluster::{ApiError, Cluster};

/// Owns exactly `fields` of `read`, if it has not changed since. So it can neither create an object
/// nor undo a replica that was faster.
pub async fn apply<K: Resource + Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    kind: &K::DynamicType,
    read: &K,
    manager: &str,
    mut fields: Value,
) -> Result<K, ApiError> {
    (fields["apiVersion"], fields["kind"]) = (json!(K::api_version(kind)), json!(K::kind(kind)));
    let meta = read.meta();
    for (key, value) in [("name", &meta.name), ("uid", &meta.uid), ("resourceVersion", &meta.resource_version)] {
        if let Some(value) = value {
            fields["metadata"][key] = json!(value);
        }
    }
    Ok(api.patch(&read.name_any(), &PatchParams::apply(manager).force(), &Patch::Apply(fields)).await?)
}

/// Creating it empty is safe to race. Filling it is then decided by `resourceVersion`.
pub async fn create_empty<K>(cluster: &Cluster, api: &Api<K>, name: &str) -> anyhow::Result<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let metadata = json!({"name": name, "ownerReferences": [Registration::read(cluster).await?.owner()]});
    let empty = Patch::Apply(json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata}));
    let created = api.patch(name, &PatchParams::apply("runner-gate").force(), &empty).await;
    created.map_err(ApiError::from).with_context(|| format!("cannot create {} {name}", K::kind(&())))
}

impl Configuration {
    /// Takes ownership of the given fields of each webhook, and reads the result back.
    pub(super) async fn own(&mut self, cluster: &Cluster, manager: &str, webhooks: Vec<Value>) -> Result<(), ApiError> {
        let (api, fields) = (cluster.admission("v1", self.kind), json!({"webhooks": webhooks}));
        *self = Self::new(self.kind, apply(&api, &resource("v1", self.kind), &self.object, manager, fields).await?)?;
        Ok(())
    }
}
