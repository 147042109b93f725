//! Everything that talks to the API server.

pub mod backstop;
pub mod certificates;
pub mod events;
pub mod facts;
pub mod filters;
pub mod installed;
pub mod managers;
pub mod pods;
pub mod registration;
pub mod scan;
pub mod self_check;

mod claim;
mod follower;
mod paging;
mod retry;
mod workload;

use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::api::{Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::text::Inert;

pub const DEFAULT_NAME: &str = "runner-gate";
/// Watches are renewed this often, so that a longer silence can be taken for a dead connection.
const WATCH_SECONDS: u32 = 60;

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    pub installation: Installation,
}

/// Where runner-gate is installed. Every object's name follows from these two.
#[derive(Clone, Debug)]
pub struct Installation {
    pub name: String,
    pub namespace: String,
}

impl Cluster {
    /// Finds the cluster as kubectl does, or else from inside a pod.
    pub async fn connect(
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
        installation: Installation,
    ) -> anyhow::Result<Self> {
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let config = match kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options)
                .await
                .map_err(anyhow::Error::from),
            None if options.context.is_some() => Config::from_kubeconfig(&options).await.map_err(anyhow::Error::from),
            None => Config::infer().await.map_err(|error| anyhow!("{error}")),
        };
        let mut config = config.context("no cluster found; set KUBECONFIG or pass --kubeconfig")?;
        config.read_timeout = Some(Duration::from_secs(u64::from(WATCH_SECONDS) + 30));
        config.connect_timeout = Some(Duration::from_secs(5));
        Ok(Self { client: Client::try_from(config).context("the kubeconfig is not usable")?, installation })
    }

    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub fn within<K>(&self, namespace: &str) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }
}

impl Installation {
    pub fn mutating_configuration(&self) -> String {
        format!("00-{}", self.name)
    }

    pub fn child(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name)
    }

    pub fn service_host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}

impl Default for Installation {
    fn default() -> Self {
        Self { name: DEFAULT_NAME.to_owned(), namespace: DEFAULT_NAME.to_owned() }
    }
}

/// Owns exactly `fields` of `read`, if it has not changed since. So it can neither create an object
/// nor undo a replica that was faster.
async fn apply<K>(api: &Api<K>, read: &K, manager: &str, mut fields: Value) -> Result<K, ApiError>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let name = read.meta().name.clone().unwrap_or_default();
    fields["apiVersion"] = json!(K::api_version(&()));
    fields["kind"] = json!(K::kind(&()));
    fields["metadata"]["name"] = json!(name);
    fields["metadata"]["uid"] = json!(read.meta().uid);
    fields["metadata"]["resourceVersion"] = json!(read.meta().resource_version);
    Ok(api.patch(&name, &PatchParams::apply(manager).force(), &Patch::Apply(fields)).await?)
}

/// A failed API call, in words for an operator.
#[derive(Debug)]
pub struct ApiError {
    code: Option<u16>,
    message: String,
}

impl ApiError {
    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    /// The API server will not take this content, however often it is sent.
    fn is_unacceptable(&self) -> bool {
        matches!(self.code, Some(413 | 422))
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 403 && status.message.contains(" cannot ") => {
                Self { code: Some(403), message: format!("a missing RBAC right: {}", status.message) }
            }
            kube::Error::Api(status) => Self { code: Some(status.code), message: Inert(&status.message).to_string() },
            // A parse error can quote the object.
            kube::Error::SerdeError(_) => {
                Self { code: None, message: "the API server's answer could not be read".to_owned() }
            }
            other => {
                let error = anyhow::Error::from(other);
                Self { code: None, message: format!("cannot reach the API server: {}", error.root_cause()) }
            }
        }
    }
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}
