//! `runner-gate explain`: why a job failed or waits.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tokio::time::timeout;

use super::explanation::Certainty;
use super::explanation::Explanation;
use super::explanation::Status;
use super::pod::Job;
use crate::cluster::installed;
use crate::commands::shared::options::{self, Target};
use crate::commands::shared::output::{Exit, Output};
use crate::gitlab::failure::log::JobLog;
use crate::gitlab::failure::pod;

/// A log is explained with or without its cluster, so nobody waits long for one.
const EVENTS_TIMEOUT: Duration = Duration::from_secs(3);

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
    // A pipe to `kubectl apply` would swallow them.
    if !io::stdout().is_terminal() && !args.output.is_json() {
        let mut warnings = explanation.causes.iter().flat_map(|cause| &cause.warnings);
        warnings.try_for_each(|warning| writeln!(io::stderr(), "warning: {warning}"))?;
    }
    Ok(match explanation.verdict {
        Status::Fine => Exit::Fine,
        Status::Explained => Exit::Findings,
        Status::Unknown => Exit::CouldNotRun,
    })
}

async fn of_log(args: &Args, path: &Path) -> anyhow::Result<Explanation> {
    let log = if path == Path::new("-") { JobLog::read(io::stdin()) } else { File::open(path).and_then(JobLog::read) };
    let log = log.with_context(|| format!("cannot read {}", path.display()))?;
    let by_events = async {
        let (namespace, name) = log.pod.as_ref().filter(|_| log.needs_events())?;
        let cluster = args.target.locator.connection.connect().await.ok()?;
        pod::of_events(&super::pod::events(&cluster, Some(namespace), name).await.ok()?)
    };
    Ok(super::log::of_log(&log, timeout(EVENTS_TIMEOUT, by_events).await.ok().flatten()))
}

async fn of_job(args: &Args, job: Job<'_>) -> anyhow::Result<Explanation> {
    let (cluster, is_installed) = args.target.locator.find(true).await?;
    let installed = if is_installed { installed::policy(&cluster).await.ok() } else { None };
    super::pod::of_job(&cluster, job, args.target.preview(&cluster.installation.namespace)?.or(installed).as_ref())
        .await
}

/// With a manifest in it, the words become comments, so that the whole can be piped to `kubectl apply`.
fn as_text(out: &mut dyn Write, explanation: &Explanation) -> io::Result<()> {
    let lead = if explanation.causes.iter().any(|cause| cause.manifest.is_some()) { "# " } else { "" };
    writeln!(out, "{lead}{}", explanation.summary)?;
    for cause in &explanation.causes {
        let certainty = if cause.certainty == Certainty::Sure { "Cause" } else { "Likely cause" };
        writeln!(out, "{lead}{certainty}: {}", cause.message)?;
        cause.details.iter().try_for_each(|detail| writeln!(out, "{lead}  {detail}"))?;
        cause.warnings.iter().try_for_each(|warning| writeln!(out, "{lead}Warning: {warning}"))?;
        cause.developer.iter().try_for_each(|advice| writeln!(out, "{lead}-> In .gitlab-ci.yml: {advice}"))?;
        cause.operator.iter().try_for_each(|advice| writeln!(out, "{lead}-> For the cluster's operator: {advice}"))?;
        cause.manifest.iter().try_for_each(|manifest| write!(out, "{manifest}"))?;
    }
    Ok(())
}
