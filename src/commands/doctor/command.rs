//! `runner-gate doctor`: a checklist, with a remedy for each failure.

use std::io::{self, Write};
use std::time::Duration;

use super::checklist::Checklist;
use super::checklist::Line;
use super::checklist::examine;
use super::item::Status;
use crate::commands::shared::options::Target;
use crate::commands::shared::output::{BAD, Exit, GOOD, NOTABLE, Output, painted};
use crate::engine::native::export::EXEMPT_NAMESPACE;
use crate::engine::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// How far back to look for failed jobs
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    since: Duration,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let (cluster, is_installed) = args.target.connect().await?;
    let own_namespace = if is_installed { &cluster.installation.namespace } else { EXEMPT_NAMESPACE };
    let preview = args.target.preview(own_namespace)?;
    let list = examine(&cluster, is_installed, preview, args.since).await;
    args.output.print(&list, as_text)?;
    Ok(match (list.count(Status::Fail), list.count(Status::Unknown)) {
        (0, 1..) => Exit::CouldNotRun,
        (failures, _) => Exit::findings_if(failures > 0),
    })
}

fn as_text(out: &mut dyn Write, list: &Checklist) -> io::Result<()> {
    for Line { check, item } in &list.checks {
        let (style, word) = match item.status {
            Status::Ok => (GOOD, "ok"),
            Status::Advice => (NOTABLE, "advice"),
            Status::Fail => (BAD, "FAIL"),
            Status::Unknown => (NOTABLE, "unknown"),
        };
        writeln!(out, "{} {check}: {}", painted(style, format!("{word:7}")), item.message)?;
        item.remedy.iter().try_for_each(|remedy| writeln!(out, "        -> {remedy}"))?;
    }
    let (failures, unknown) = (count(list.count(Status::Fail), "failure"), list.count(Status::Unknown));
    match unknown {
        0 => writeln!(out, "\n{failures}."),
        _ => writeln!(out, "\n{failures}; {} could not be made.", count(unknown, "check")),
    }
}
