//! `runner-gate doctor`: a checklist, with a remedy for each failure.

use std::io::{self, Write};
use std::time::Duration;

use itertools::Itertools;

use super::checklist::{Checklist, Line, examine};
use super::item::Status;
use crate::commands::shared::options::Target;
use crate::commands::shared::output::{BAD, Exit, GOOD, NOTABLE, Output, painted};
use crate::engine::native::export::EXEMPT_NAMESPACE;
use crate::engine::text::{count, some_of};

/// How many lines of one kind are printed as text. JSON has them all.
const MAX_ALIKE: usize = 3;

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
    let preview = args.target.preview_with_text(own_namespace)?;
    let list = examine(&cluster, is_installed, preview, args.since).await;
    args.output.print(&list, as_text)?;
    Ok(match (list.count(Status::Fail), list.count(Status::Unknown)) {
        (0, 1..) => Exit::CouldNotRun,
        (failures, _) => Exit::findings_if(failures > 0),
    })
}

fn as_text(out: &mut dyn Write, list: &Checklist) -> io::Result<()> {
    let kind = |line: &Line| (line.check, line.item.status, line.item.kind);
    for first in list.checks.iter().unique_by(|line| kind(line)) {
        let alike: Vec<&Line> = list.checks.iter().filter(|line| kind(line) == kind(first)).collect();
        let (shown, rest) = alike.split_at(if alike.len() > MAX_ALIKE + 1 { MAX_ALIKE } else { alike.len() });
        shown.iter().try_for_each(|line| print_line(out, line))?;
        if !rest.is_empty() {
            let runners: Vec<&String> = rest.iter().flat_map(|line| &line.item.runner).unique().collect();
            let names = if runners.is_empty() { String::new() } else { format!(", for {}", some_of(runners)) };
            writeln!(out, "        and {} more like these{names}; see -o json", rest.len())?;
        }
    }
    let (failures, unknown) = (count(list.count(Status::Fail), "failure"), list.count(Status::Unknown));
    match unknown {
        0 => writeln!(out, "\n{failures}."),
        _ => writeln!(out, "\n{failures}; {} could not be made.", count(unknown, "check")),
    }
}

fn print_line(out: &mut dyn Write, Line { check, item }: &Line) -> io::Result<()> {
    let (style, word) = match item.status {
        Status::Ok => (GOOD, "ok"),
        Status::Advice => (NOTABLE, "advice"),
        Status::Fail => (BAD, "FAIL"),
        Status::Unknown => (NOTABLE, "unknown"),
    };
    writeln!(out, "{} {check}: {}", painted(style, format!("{word:7}")), item.message)?;
    item.remedy.iter().try_for_each(|remedy| writeln!(out, "        -> {remedy}"))
}
