//! `runner-gate export`: the policy as manifests that need no server.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;

use super::output::Exit;
use crate::cluster::DEFAULT_NAME;
use crate::gitops;
use crate::native::export;
use crate::rules::Rules;

#[derive(clap::Args)]
pub struct Args {
    /// The policy, or the values, ConfigMap or release that holds it
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// Of MutatingAdmissionPolicy: v1 from Kubernetes 1.36, v1beta1 behind a feature gate on 1.34 and 1.35
    #[arg(long, value_name = "VERSION", default_value = "v1", value_parser = ["v1", "v1beta1"])]
    api_version: String,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let rules = Rules::new(gitops::load_policy(&args.policy, DEFAULT_NAME)?);
    let objects = export::objects(&rules, &args.api_version)
        .with_context(|| format!("cannot export {}", args.policy.display()))?;
    let mut text = "# Made by `runner-gate export`. Apply it with `kubectl apply --server-side`.\n\
                    # Without the server, this policy loses the following:\n"
        .to_owned();
    text.extend(export::losses(&rules).map(|loss| format!("# - {loss}\n")));
    for object in &objects {
        text += &format!("---\n{}", serde_saphyr::to_string(object)?);
    }
    Ok(io::stdout().write_all(text.as_bytes()).map(|()| Exit::Fine)?)
}
