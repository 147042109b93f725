//! `runner-gate report`: whether it is safe to move on to the next mode.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::ensure;

use super::options::Target;
use super::output::{self, Exit, Progress};
use crate::ledger::JOBS;
use crate::operator::report::{Offender, PoolReport, Report, Seen, Verdict, report};
use crate::policy::Mode;
use crate::text::count;

/// Of one list. JSON has them all.
const MAX_ITEMS: usize = 100;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 every pool is safe, 1 not safe or too little seen, 2 could not run.")]
pub struct Args {
    /// How far back to look
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = humantime::parse_duration)]
    since: Duration,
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

struct Page<W> {
    out: W,
    is_markdown: bool,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let (cluster, is_installed) = args.target.connect().await?;
    ensure!(is_installed, "runner-gate is not installed here; `runner-gate scan --policy FILE` previews a policy");
    let (draft, progress) = (args.target.preview(&cluster.installation.namespace)?, Progress::new());
    let report = report(&cluster, draft, args.since, move |pods| progress.show(pods)).await?;
    match args.output {
        Format::Json => output::print_json(&report)?,
        format => Page { out: io::stdout().lock(), is_markdown: format == Format::Markdown }.report(&report)?,
    }
    Ok(Exit::findings_if(report.pools.iter().any(|pool| pool.verdict != Verdict::Safe)))
}

impl<W: Write> Page<W> {
    fn report(&mut self, report: &Report) -> io::Result<()> {
        let since = report.watched_since.as_ref();
        writeln!(
            self.out,
            "{}",
            since.map_or("Nothing was watched in this period.".into(), |it| format!("Watched since {it}."))
        )?;
        self.list("Blind", report.blind.iter().map(|[from, to]| vec![format!("from {from} to {to}")]))?;
        report.pools.iter().try_for_each(|pool| self.pool(pool))?;
        self.heading("The policy as a whole")?;
        self.list("Runners that it does not list", singly(&report.unlisted_runners))?;
        self.list("Exceptions that nothing has used", singly(&report.unused_exceptions))?;
        self.list("What the ledger cannot know", singly(&report.unknowns))
    }

    fn pool(&mut self, pool: &PoolReport) -> io::Result<()> {
        let verdict = match (pool.verdict, pool.mode) {
            (Verdict::Safe, Mode::Audit) => "safe to move to warn",
            (Verdict::Safe, Mode::Warn) => "safe to move to enforce",
            (Verdict::Safe, Mode::Enforce) => "safe to enforce",
            (Verdict::NotSafe, _) => "not safe",
            (Verdict::TooLittleSeen, _) => "too little seen",
        };
        self.heading(&format!("Pool {} ({}): {verdict}", pool.name, pool.mode.as_ref()))?;
        self.list("Because", singly(&pool.reasons))?;
        self.list("Workloads", pool.workloads.iter().map(offender))?;
        let injections = pool.injections.iter().map(|each| {
            let account =
                each.account.iter().map(|name| format!("ACCOUNT: {name} replaces default, whose rights they lose"));
            let lead = [format!("{}: {}", each.runner, seen(each.seen, "job"))].into_iter().chain(account);
            lead.chain([format!("they get {}", each.changes)]).chain(each.warnings.clone()).collect()
        });
        self.list("What injection changes", injections)?;
        let projects = pool.projects.iter().map(|each| {
            let project = if each.project.is_empty() { "unknown" } else { &each.project };
            vec![format!("project {project}: {} ({})", seen(each.seen, "job"), each.runner)]
        });
        self.list("Jobs by project", projects)?;
        let uninjected = (pool.uninjected_jobs > 0).then(|| vec![count(pool.uninjected_jobs, "uninjected job")]);
        self.list("Running now", pool.strays.iter().map(|stray| vec![format!("stray {stray}")]).chain(uninjected))
    }

    fn heading(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "\n{}{}", if self.is_markdown { "## " } else { "" }, self.plain(text))
    }

    /// An item is a line and its details.
    fn list(&mut self, title: &str, items: impl Iterator<Item = Vec<String>>) -> io::Result<()> {
        let mut items: Vec<Vec<String>> = items.collect();
        if items.len() > MAX_ITEMS {
            let more = items.split_off(MAX_ITEMS).len();
            items.push(vec![format!("and {more} more; see -o json")]);
        }
        let (title, leads) = match self.is_markdown {
            true => (format!("\n{title}:\n"), ["- ", "  - "]),
            false => (format!("  {title}:"), ["    ", "      "]),
        };
        items.first().iter().try_for_each(|_| writeln!(self.out, "{title}"))?;
        let mut lines = items.iter().flat_map(|item| item.iter().enumerate());
        lines.try_for_each(|(index, line)| writeln!(self.out, "{}{}", leads[index.min(1)], self.plain(line)))
    }

    /// Whoever makes a pod chooses much of this text.
    fn plain(&self, text: &str) -> String {
        let escaped = |each: char| match each {
            _ if each.is_control() => each.escape_debug().to_string(),
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '&' | '~' | '#' | '|' if self.is_markdown => {
                format!("\\{each}")
            }
            _ => each.to_string(),
        };
        text.chars().map(escaped).collect()
    }
}

fn singly(lines: &[String]) -> impl Iterator<Item = Vec<String>> {
    lines.iter().map(|line| vec![line.clone()])
}

fn offender(each: &Offender) -> Vec<String> {
    let Offender { fate, workload, namespace, requester, .. } = each;
    let runner = if workload.starts_with(JOBS) { format!(" ({requester})") } else { String::new() };
    let line = format!("{}: {workload} in {namespace}, {}{runner}", fate.as_ref(), seen(each.seen, "pod"));
    let exception = each.exception.iter().map(|entry| format!("or add under exceptions: {entry}"));
    [line, each.message.clone()].into_iter().chain(exception).collect()
}

fn seen(seen: Seen, noun: &str) -> String {
    let number = usize::try_from(seen.0.count).unwrap_or(usize::MAX);
    seen.last().map_or(format!("no new {noun} yet"), |last| format!("{}, last at {last}", count(number, noun)))
}
