//! `runner-gate explain`: why a job failed or waits.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tokio::time::timeout;

use super::explanation::{Certainty, Explanation, Finding, Status};
use super::pod::Job;
use crate::cluster::installed;
use crate::commands::shared::options::{self, Target};
use crate::commands::shared::output::{Exit, Output};
use crate::gitlab::failure::Line;
use crate::gitlab::failure::log::JobLog;

/// A log is explained with or without its cluster, so nobody waits long for one.
const EVENTS_TIMEOUT: Duration = Duration::from_secs(3);

const MAX_QUOTED_CHARS: usize = 600;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 nothing is wrong, 1 a cause was found, 2 cannot tell.")]
pub struct Args {
    /// A pod's name, or a job's URL
    #[arg(value_name = "POD|JOB_URL", required_unless_present_any = ["log", "list"], conflicts_with = "log")]
    job: Option<String>,
    /// The pod's namespace [default: any]
    #[arg(long, short, value_parser = options::name)]
    namespace: Option<String>,
    /// Read the job's log instead, or - for stdin. With a cluster at hand, its Events are read too
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Print every cause that runner-gate knows, as Markdown
    #[arg(long, exclusive = true)]
    list: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    if args.list {
        return Ok(write!(io::stdout(), "{}", super::explanation::table_of_causes()).map(|()| Exit::Fine)?);
    }
    let explanation = match (&args.log, args.job.as_deref().unwrap_or_default()) {
        (Some(path), _) => of_log(&args, path).await?,
        (None, url) if url.contains("://") => of_job(&args, Job::Url(url)).await?,
        (None, name) => of_job(&args, Job::Pod(args.namespace.as_deref(), name.trim_start_matches("pod/"))).await?,
    };
    args.output.print(&explanation, as_text)?;
    Ok(match explanation.verdict {
        Status::Fine => Exit::Fine,
        Status::Explained => Exit::Findings,
        Status::Unknown => Exit::CouldNotRun,
    })
}

async fn of_log(args: &Args, path: &Path) -> anyhow::Result<Explanation> {
    let log = if path == Path::new("-") { JobLog::read(io::stdin()) } else { File::open(path).and_then(JobLog::read) };
    let mut log = log.with_context(|| format!("cannot read {}", path.display()))?;
    let events = async {
        let name = log.facts.get("pod").filter(|_| log.needs_events())?;
        let cluster = args.target.locator.connection.connect().await.ok()?;
        super::pod::events(&cluster, log.facts.get("namespace"), name).await.ok()
    };
    let events = timeout(EVENTS_TIMEOUT, events).await.ok().flatten().unwrap_or_default();
    log.add_events(&events);
    Ok(super::log::of_log(&log))
}

async fn of_job(args: &Args, job: Job<'_>) -> anyhow::Result<Explanation> {
    let (cluster, is_installed) = args.target.locator.find(true).await?;
    let installed = if is_installed { installed::policy(&cluster).await.ok() } else { None };
    super::pod::of_job(&cluster, job, args.target.preview(&cluster.installation.namespace)?.or(installed).as_ref())
        .await
}

fn as_text(out: &mut dyn Write, explanation: &Explanation) -> io::Result<()> {
    writeln!(out, "{}", explanation.summary)?;
    if !explanation.evidence.is_empty() {
        writeln!(out)?;
    }
    explanation.evidence.iter().try_for_each(|line| quote(out, line))?;
    for (index, finding) in explanation.causes.iter().enumerate() {
        let lead = match finding.certainty {
            Certainty::Sure => "Cause",
            Certainty::Likely if index == 0 => "Likely cause",
            Certainty::Likely => "Or",
        };
        writeln!(out, "\n{lead}: {}", finding.message)?;
        advise(out, finding)?;
    }
    if !explanation.next.is_empty() {
        writeln!(out, "\nWhat would tell:")?;
    }
    explanation.next.iter().try_for_each(|step| writeln!(out, "-> {step}"))
}

/// A job's author writes the log, and a terminal would obey a control character in it.
fn quote(out: &mut dyn Write, line: &Line) -> io::Result<()> {
    let number = line.number.map_or("pod".into(), |number| number.to_string());
    let text: String = line.text.chars().map(|each| if each.is_control() { ' ' } else { each }).collect();
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => writeln!(out, "{number:>5} | {}...", &text[..end]),
        None => writeln!(out, "{number:>5} | {text}"),
    }
}

fn advise(out: &mut dyn Write, finding: &Finding) -> io::Result<()> {
    finding.details.iter().try_for_each(|detail| writeln!(out, "  {detail}"))?;
    finding.tell.iter().try_for_each(|tell| writeln!(out, "  If so: {tell}"))?;
    finding.developer.iter().try_for_each(|advice| writeln!(out, "-> In .gitlab-ci.yml: {advice}"))?;
    finding.operator.iter().try_for_each(|advice| writeln!(out, "-> For the cluster's operator: {advice}"))
}
