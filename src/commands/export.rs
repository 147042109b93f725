//! `runner-gate export`: the policy as manifests that need no server.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;

use super::shared::options::Connection;
use super::shared::output::Exit;
use crate::cluster::policies::NOT_SERVED;
use crate::cluster::{ApiError, NoCluster};
use crate::engine::native::export;
use crate::engine::rules::Rules;
use crate::files;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 fine, 1 some rules were left out for their size, 2 could not run.")]
pub struct Args {
    /// The policy, or the values, ConfigMap or release that holds it
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// Of MutatingAdmissionPolicy; with it, no cluster is asked [default: what the cluster serves; with none in reach, v1]
    #[arg(long, value_name = "VERSION", value_parser = ["v1", "v1beta1"])]
    api_version: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let rules = Rules::new(files::load_policy(&args.policy, export::EXEMPT_NAMESPACE)?);
    let version = match &args.api_version {
        Some(version) => version,
        None => served_version(&args.connection).await?,
    };
    let export = export::build(&rules, version).with_context(|| format!("cannot export {}", args.policy.display()))?;
    let mut text = "# Made by `runner-gate export`. Apply it with `kubectl apply --server-side`.\n\
                    # Without the server, this policy loses the following:\n"
        .to_owned();
    text.extend(export.dropped.iter().chain(&export::losses(&rules)).map(|loss| format!("# - {loss}\n")));
    for object in &export.objects {
        text += &format!("---\n{}", serde_saphyr::to_string(object)?);
    }
    io::stdout().write_all(text.as_bytes())?;
    export.dropped.iter().try_for_each(|loss| writeln!(io::stderr(), "warning: {loss}"))?;
    Ok(Exit::findings_if(!export.dropped.is_empty()))
}

/// `kubectl apply` would take the objects that a cluster knows and leave the rest, so such a cluster gets none.
async fn served_version(connection: &Connection) -> anyhow::Result<&'static str> {
    let ask = async { anyhow::Ok(connection.connect().await?.mutating_version().await?) };
    match ask.await {
        Ok(version) => version.with_context(|| format!("{NOT_SERVED}. For another cluster, pass --api-version")),
        Err(error) if error.is::<NoCluster>() || matches!(error.downcast_ref(), Some(ApiError::Unreachable(_))) => {
            writeln!(io::stderr(), "warning: no cluster answered, so this export is for Kubernetes 1.36 or later")?;
            Ok("v1")
        }
        Err(error) => {
            Err(error.context("cannot ask the cluster which API it serves; pass --api-version to go without"))
        }
    }
}
