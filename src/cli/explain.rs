//! `runner-gate explain`: why a job failed or waits.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::options::{self, Target};
use super::output::{Exit, Output};
use crate::cluster::installed;
use crate::control::reload;
use crate::operator::explain::{self, Explanation, Job, MAX_LOG_BYTES, Verdict};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 nothing is wrong, 1 a cause was found, 2 cannot tell.")]
pub struct Args {
    /// A pod's name, or a job's URL
    #[arg(value_name = "POD|JOB_URL", required_unless_present = "log", conflicts_with = "log")]
    job: Option<String>,
    /// The pod's namespace [default: any]
    #[arg(long, short, value_parser = options::name)]
    namespace: Option<String>,
    /// Read the job's log instead, or - for stdin; needs no cluster
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let explanation = match (&args.log, args.job.as_deref().unwrap_or_default()) {
        (Some(path), _) => of_log(path)?,
        (None, url) if url.contains("://") => of_job(&args, Job::Url(url)).await?,
        (None, name) => {
            of_job(&args, Job::Pod { namespace: args.namespace.as_deref(), name: name.trim_start_matches("pod/") })
                .await?
        }
    };
    args.output.print(&explanation, as_text)?;
    // A pipe to `kubectl apply` would swallow them.
    if !io::stdout().is_terminal() && !args.output.is_json() {
        let mut warnings = explanation.causes.iter().flat_map(|cause| &cause.warnings);
        warnings.try_for_each(|warning| writeln!(io::stderr(), "warning: {warning}"))?;
    }
    Ok(match explanation.verdict {
        Verdict::Fine => Exit::Fine,
        Verdict::Explained => Exit::Findings,
        Verdict::Unknown => Exit::CouldNotRun,
    })
}

fn of_log(path: &Path) -> anyhow::Result<Explanation> {
    let bytes = reload::read(if path == Path::new("-") { Path::new("/dev/stdin") } else { path }, MAX_LOG_BYTES)?;
    ensure!(bytes.len() <= MAX_LOG_BYTES, "the log is larger than the limit of 256 MiB; pass its end");
    // A job may print anything, so a byte that is no text is passed over.
    Ok(explain::of_log(&encoding_rs::UTF_8.decode(&bytes).0))
}

async fn of_job(args: &Args, job: Job<'_>) -> anyhow::Result<Explanation> {
    let (cluster, is_installed) = args.target.locator.find(true).await?;
    let installed = if is_installed { installed::policy(&cluster).await.ok() } else { None };
    explain::of_job(&cluster, job, args.target.preview(&cluster.installation.namespace)?.or(installed).as_ref()).await
}

/// With a manifest in it, the words become comments, so that the whole can be piped to `kubectl apply`.
fn as_text(out: &mut dyn Write, explanation: &Explanation) -> io::Result<()> {
    let lead = if explanation.causes.iter().any(|cause| cause.manifest.is_some()) { "# " } else { "" };
    writeln!(out, "{lead}{}", explanation.summary)?;
    for cause in &explanation.causes {
        writeln!(out, "{lead}{}", cause.message)?;
        cause.details.iter().try_for_each(|detail| writeln!(out, "{lead}  {detail}"))?;
        cause.warnings.iter().try_for_each(|warning| writeln!(out, "{lead}Warning: {warning}"))?;
        writeln!(out, "{lead}-> {}", cause.remedy)?;
        cause.manifest.iter().try_for_each(|manifest| write!(out, "{manifest}"))?;
    }
    Ok(())
}
