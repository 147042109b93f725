//! The fields that we read of a Deployment or a StatefulSet. The whole typed pod would add a megabyte to the image.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::LocalObjectReference;
use kube::Resource;
use kube::api::GetParams;
use kube::core::Request;
use serde::Deserialize;

use super::Cluster;

#[derive(Deserialize)]
pub struct Workload {
    pub metadata: Metadata,
    spec: WorkloadSpec,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct WorkloadSpec {
    template: Template,
}

#[derive(Deserialize)]
struct Template {
    spec: PodSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    service_account_name: Option<String>,
    /// Older API servers store a StatefulSet with none, and list it with `null` here.
    containers: Option<Vec<Container>>,
    #[serde(default)]
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
struct Container {
    image: Option<String>,
    #[serde(default)]
    env: Vec<Variable>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    config_map: Option<LocalObjectReference>,
    secret: Option<SecretVolume>,
    projected: Option<Projected>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SecretVolume {
    secret_name: Option<String>,
}

#[derive(Deserialize)]
struct Projected {
    sources: Option<Vec<Source>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    config_map: Option<LocalObjectReference>,
}

impl Cluster {
    pub(super) async fn deployment(&self, namespace: &str, name: &str) -> kube::Result<Option<Workload>> {
        let request = Request::new(Deployment::url_path(&(), Some(namespace))).get(name, &GetParams::default());
        match self.client.request(request.map_err(kube::Error::BuildRequest)?).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            found => found.map(Some),
        }
    }
}

impl Workload {
    fn pod(&self) -> &PodSpec {
        &self.spec.template.spec
    }

    pub fn account(&self) -> &str {
        self.pod().service_account_name.as_deref().unwrap_or("default")
    }

    pub fn images(&self) -> impl Iterator<Item = &str> {
        self.pod().containers.iter().flatten().filter_map(|container| container.image.as_deref())
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let mut variables = self.pod().containers.iter().flatten().flat_map(|container| &container.env);
        variables.find(|variable| variable.name == name)?.value.clone()
    }

    /// The ConfigMaps that it mounts, in order of name.
    pub fn config_maps(&self) -> BTreeSet<&str> {
        let volumes = self.pod().volumes.iter();
        let sources = volumes.clone().filter_map(|volume| volume.projected.as_ref()?.sources.as_ref()).flatten();
        let all = volumes.map(|volume| &volume.config_map).chain(sources.map(|source| &source.config_map));
        all.flatten().map(|config_map| config_map.name.as_str()).collect()
    }

    pub fn secret_in(&self, volume: &str) -> Option<String> {
        self.pod().volumes.iter().find(|each| each.name == volume)?.secret.as_ref()?.secret_name.clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stateful_set_without_containers_is_read() {
        let listed =
            json!({"metadata": {"name": "a", "namespace": "b"}, "spec": {"template": {"spec": {"containers": null}}}});
        let workload: Workload = serde_json::from_value(listed).unwrap();
        assert_eq!((workload.images().count(), workload.account()), (0, "default"));
    }
}
