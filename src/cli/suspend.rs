//! `runner-gate suspend` and `runner-gate resume`.

use std::io::{self, Write};

use anyhow::ensure;

use super::options::InstallationArgs;
use super::output::Exit;
use crate::control::suspension::{self, Suspension};

#[derive(clap::Args)]
pub struct Args {
    /// What to stop
    pub what: Suspension,
    #[command(flatten)]
    pub locator: InstallationArgs,
}

pub async fn run(locator: InstallationArgs, suspension: Option<Suspension>) -> anyhow::Result<Exit> {
    let (cluster, _) = locator.find(false).await?;
    ensure!(suspension::set(&cluster, suspension).await? > 0, "neither runner-gate nor an export is installed here");
    let outcome = match suspension {
        Some(Suspension::Rejections) => {
            "Jobs are still injected, and no pod is rejected. Undo with `runner-gate resume`."
        }
        Some(Suspension::All) => "No pod is changed or rejected. Undo with `runner-gate resume`.",
        None => "The policy is in force again.",
    };
    writeln!(io::stdout(), "{outcome}")?;
    Ok(Exit::Fine)
}
