//! `runner-gate scan`: lists what got past the webhook. It only reads.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Context;

use super::Exit;
use super::options::Target;
use super::output::{BAD, GOOD, Output, Progress, count, painted};
use crate::cluster::facts;
use crate::cluster::scan::{Report, scan};
use crate::decide::stored::Lapse;
use crate::decide::{Gate, KnownAccounts};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let (cluster, is_installed) = args.target.connect().await?;
    let policy = args.target.policy(&cluster).await.with_context(|| match is_installed {
        false if !args.target.has_policy_file() => {
            "runner-gate is not installed here; pass --policy FILE to preview a policy"
        }
        _ => "no policy to scan with",
    })?;
    let gate = Gate::new(Arc::new(policy), facts::list(&cluster).await?, KnownAccounts::Assumed);
    let report = {
        let progress = Progress::new();
        scan(&cluster, &gate, |pods| progress.show(pods)).await?
    };
    args.output.print(&report, as_text)?;
    Ok(Exit::findings_if(!report.findings.is_empty()))
}

fn as_text(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let scanned = count(report.scanned, "pod");
    if report.findings.is_empty() {
        return writeln!(
            out,
            "{}",
            painted(GOOD, format!("Scanned {scanned}: no strays, and every job was injected."))
        );
    }
    let rows = report.findings.iter().map(|each| {
        let node = if each.node.is_empty() { "<none>" } else { &each.node };
        [each.kind.as_str(), &each.namespace, &each.name, node, &each.pool, each.mode.as_str()]
    });
    let rows = [["FINDING", "NAMESPACE", "POD", "NODE", "POOL", "MODE"]].into_iter().chain(rows);
    let widths =
        rows.clone().fold([0; 6], |widths, row| std::array::from_fn(|column| widths[column].max(row[column].len())));
    for row in rows {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
        writeln!(out, "{}", line.trim_end())?;
    }
    let found = |kind: Lapse| report.findings.iter().filter(|finding| finding.kind == kind).count();
    let (strays, jobs) = (found(Lapse::Stray), found(Lapse::Uninjected));
    writeln!(
        out,
        "\n{}",
        painted(BAD, format!("Scanned {scanned}: {}, {}.", count(strays, "stray"), count(jobs, "uninjected job")))
    )?;
    if strays > 0 {
        writeln!(
            out,
            "A stray stays until it is deleted. Take the pool's toleration out of its workload first, or exempt its namespace."
        )?;
    }
    if jobs > 0 {
        writeln!(
            out,
            "Jobs are not injected before installation, in audit mode, or while the webhook is down (see `runner-gate doctor`)."
        )?;
    }
    Ok(())
}
