//! Writes the few fields that the server owns in objects that the manifests own.

use std::fmt::Debug;

use kube::api::{Patch, PatchParams};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::registration::Configuration;
use crate::cluster::{ApiError, Cluster};

/// Owns exactly `fields` of `read`, if it has not changed since. So it can neither create an object
/// nor undo a replica that was faster.
pub async fn apply<K>(api: &Api<K>, read: &K, manager: &str, mut fields: Value) -> Result<K, ApiError>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let name = read.meta().name.clone().unwrap_or_default();
    fields["apiVersion"] = json!(K::api_version(&()));
    fields["kind"] = json!(K::kind(&()));
    fields["metadata"]["name"] = json!(name);
    fields["metadata"]["uid"] = json!(read.meta().uid);
    if let Some(version) = &read.meta().resource_version {
        fields["metadata"]["resourceVersion"] = json!(version);
    }
    Ok(api.patch(&name, &PatchParams::apply(manager).force(), &Patch::Apply(fields)).await?)
}

impl Configuration {
    /// Takes ownership of the given fields of each webhook, and reads the result back.
    pub(super) async fn own(&mut self, cluster: &Cluster, manager: &str, webhooks: Vec<Value>) -> Result<(), ApiError> {
        let fields = json!({"webhooks": webhooks});
        match self {
            Self::Mutating(read) => *read = apply(&cluster.all(), read, manager, fields).await?,
            Self::Validating(read) => *read = apply(&cluster.all(), read, manager, fields).await?,
        }
        Ok(())
    }
}
