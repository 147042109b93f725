//! The connection to the API server, and the names of the installation's objects.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use kube::{Api, Client, Config, Resource};
use tokio::time::timeout;

pub const DEFAULT_NAME: &str = "runner-gate";

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub config: Config,
    pub installation: Installation,
    /// Is told how far a long list has got, and gets an empty text when it is over.
    pub progress: fn(&str),
}

/// Where runner-gate is installed. Every object's name follows from these two.
#[derive(Clone, Debug)]
pub struct Installation {
    pub name: String,
    pub namespace: String,
}

impl Cluster {
    pub async fn connect(kubeconfig: Option<PathBuf>, context: Option<String>) -> anyhow::Result<Self> {
        let mut config = super::kubeconfig::load(kubeconfig, context).await?;
        config.read_timeout = Some(Duration::from_secs(90));
        config.connect_timeout = Some(Duration::from_secs(5));
        let client = Client::try_from(config.clone()).map_err(super::kubeconfig::unusable)?;
        Ok(Self { client, config, installation: Installation::default(), progress: |_| {} })
    }

    pub fn within<K>(&self, namespace: &str) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }
}

impl Installation {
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

pub async fn within<T>(limit: Duration, calls: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    timeout(limit, calls).await.ok().context("the API server did not answer in time")?
}
