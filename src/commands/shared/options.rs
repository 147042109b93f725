//! Flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use crate::cluster::{ApiError, Cluster, installed};
use crate::engine::policy::{Policy, is_namespace};
use crate::files;

#[derive(clap::Args)]
pub struct Connection {
    /// The kubeconfig to use [default: as kubectl finds it]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// The installation that a command examines, and the policy to go by.
#[derive(clap::Args)]
pub struct Target {
    /// Go by this policy, or the values, ConfigMap or release that holds it, instead of the installed one
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    pub locator: InstallationArgs,
}

/// How to find an installation.
#[derive(clap::Args)]
pub struct InstallationArgs {
    /// The installation's name, where there are several
    #[arg(long, value_parser = name)]
    name: Option<String>,
    #[command(flatten)]
    pub connection: Connection,
}

impl Connection {
    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        Cluster::connect(self.kubeconfig.clone(), self.context.clone()).await
    }
}

impl Target {
    /// Also says whether an installation was found.
    pub async fn connect(&self) -> anyhow::Result<(Cluster, bool)> {
        // Previewing a policy should not take the right to read webhook configurations.
        self.locator.find(self.policy.is_some()).await
    }

    /// As [`Self::preview`], with the policy's text.
    pub fn preview_with_text(&self, own_namespace: &str) -> anyhow::Result<Option<(Policy, String)>> {
        self.policy.as_ref().map(|path| files::load_with_text(path, own_namespace)).transpose()
    }

    /// The policy file, if one was given.
    pub fn preview(&self, own_namespace: &str) -> anyhow::Result<Option<Policy>> {
        self.policy.as_ref().map(|path| files::load_policy(path, own_namespace)).transpose()
    }
}

impl InstallationArgs {
    /// Also says whether an installation was found.
    pub async fn find(&self, may_be_forbidden: bool) -> anyhow::Result<(Cluster, bool)> {
        let mut cluster = self.connection.connect().await?;
        let found = match installed::find(&cluster, self.name.as_deref()).await {
            Err(error) if may_be_forbidden && error.downcast_ref().is_some_and(ApiError::is_forbidden) => None,
            found => found?,
        };
        let is_installed = found.is_some();
        cluster.progress = super::output::progress;
        cluster.installation.name = self.name.clone().unwrap_or(cluster.installation.name);
        cluster.installation = found.unwrap_or(cluster.installation);
        Ok((cluster, is_installed))
    }
}

pub fn name(text: &str) -> Result<String, &'static str> {
    if is_namespace(text) { Ok(text.to_owned()) } else { Err("use at most 63 lower-case letters, digits and '-'") }
}

pub fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_secs(10)..=Duration::from_secs(20 * 366 * 86_400);
    if allowed.contains(&lifetime) { Ok(lifetime) } else { Err("choose between 10 seconds and 20 years".to_owned()) }
}
