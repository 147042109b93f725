//! Flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use crate::cluster::{Cluster, Installation};
use crate::policy::is_namespace;

#[derive(clap::Args)]
pub struct Connection {
    /// The kubeconfig to use [default: as kubectl finds it]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    pub async fn connect(&self, installation: Installation) -> anyhow::Result<Cluster> {
        Cluster::connect(self.kubeconfig.clone(), self.context.clone(), installation).await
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
