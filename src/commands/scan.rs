//! `runner-gate scan`: lists what got past the webhook. It only reads.

use std::io::{self, Write};

use anyhow::Context;

use super::shared::options::Target;
use super::shared::output::{BAD, Exit, GOOD, Output, painted, table};
use crate::cluster::scan::{Report, scan};
use crate::cluster::{facts, installed};
use crate::engine::decide::KnownAccounts;
use crate::engine::decide::stored::Violation;
use crate::engine::text::count;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let (cluster, is_installed) = args.target.connect().await?;
    let policy = match args.target.preview(&cluster.installation.namespace).context("no policy to scan with")? {
        Some(policy) => policy,
        None => installed::policy(&cluster).await.context(match is_installed {
            true => "no policy to scan with",
            false => "runner-gate is not installed here; pass --policy FILE to preview a policy",
        })?,
    };
    let snapshot = facts::with_accounts(&cluster, policy, KnownAccounts::Assumed).await?;
    let report = scan(&cluster, &snapshot).await?;
    args.output.print(&report, as_text)?;
    Ok(Exit::findings_if(!report.findings.is_empty()))
}

fn as_text(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let scanned = count(report.scanned, "pod");
    if report.findings.is_empty() {
        return writeln!(out, "{GOOD}Scanned {scanned}: no strays, and every job was injected.{GOOD:#}");
    }
    // Audit mode leaves every job so, and they would bury the strays.
    let (expected, notable): (Vec<_>, Vec<_>) = report.findings.iter().partition(|each| each.is_expected());
    let rows = notable.iter().map(|each| {
        let node = if each.node.is_empty() { "<none>" } else { &each.node };
        [each.kind.as_ref(), &each.namespace, &each.name, node, &each.pool, each.mode.as_ref()]
    });
    let rows = [["FINDING", "NAMESPACE", "POD", "NODE", "POOL", "MODE"]].into_iter().chain(rows);
    if !notable.is_empty() {
        table(out, "", rows.collect())?;
    }
    if !expected.is_empty() {
        let verb = if expected.len() == 1 { "was" } else { "were" };
        writeln!(out, "In audit mode, {} {verb} not injected.", count(expected.len(), "job"))?;
    }
    let found = |kind: Violation| report.findings.iter().filter(|finding| finding.kind == kind).count();
    let (strays, jobs, unconfined) =
        (found(Violation::Stray), found(Violation::Uninjected), found(Violation::Unconfined));
    let mut totals = vec![count(strays, "stray"), count(jobs, "uninjected job")];
    totals.extend((unconfined > 0).then(|| count(unconfined, "unconfined job")));
    writeln!(out, "\n{}", painted(BAD, format!("Scanned {scanned}: {}.", totals.join(", "))))?;
    if unconfined > 0 {
        writeln!(out, "An unconfined job runs outside its pool. Only enforce mode keeps new jobs inside.")?;
    }
    if strays > 0 {
        writeln!(
            out,
            "A stray stays until it is deleted. Take the pool's toleration out of its workload first, or exempt \
             its namespace."
        )?;
    }
    if jobs > expected.len() {
        writeln!(
            out,
            "Without the webhook, as before installation or in an outage, a job is not injected, or only in part (see \
             `runner-gate doctor`)."
        )?;
    }
    Ok(())
}
