//! `runner-gate report`: what an edit would change, and whether it is safe to move on to the next mode.

use std::io;
use std::time::Duration;

use anyhow::ensure;

use super::findings::Safety;
use super::page::Page;
use super::verdict::{Question, report};
use crate::commands::shared::options::Target;
use crate::commands::shared::output::{self, Exit};
use crate::engine::policy::Pattern;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 every pool is safe, 1 not safe or too little seen, 2 could not run.")]
pub struct Args {
    /// How far back to look
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = humantime::parse_duration)]
    since: Duration,
    /// Leave out a workload that is gone, such as 'apps/Job migrate-*'. It can be given again
    #[arg(long, value_name = "NAMESPACE/KIND NAME")]
    ignore: Vec<String>,
    /// How to print the result
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let (cluster, is_installed) = args.target.connect().await?;
    ensure!(is_installed, "runner-gate is not installed here; `runner-gate scan --policy FILE` previews a policy");
    let question = Question {
        draft: args.target.preview(&cluster.installation.namespace)?,
        since: args.since,
        ignored: args.ignore.iter().map(|pattern| Pattern::new(pattern)).collect(),
    };
    let report = report(&cluster, question).await?;
    match args.output {
        Format::Json => output::print_json(&report)?,
        format => Page { out: io::stdout().lock(), is_markdown: format == Format::Markdown }.report(&report)?,
    }
    Ok(Exit::findings_if(report.pools.iter().any(|pool| pool.verdict != Safety::Safe)))
}
