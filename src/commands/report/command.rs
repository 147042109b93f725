//! `runner-gate report`: whether it is safe to move on to the next mode.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::ensure;

use super::findings::Offender;
use super::findings::PoolReport;
use super::findings::Report;
use super::findings::Safety;
use super::findings::Seen;
use super::verdict::report;
use crate::commands::shared::options::Target;
use crate::commands::shared::output::{self, Exit};
use crate::engine::policy::Mode;
use crate::engine::text::{count, some_of};

/// The most items of one list that are printed as text. JSON has them all.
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
    let draft = args.target.preview(&cluster.installation.namespace)?;
    let report = report(&cluster, draft, args.since).await?;
    match args.output {
        Format::Json => output::print_json(&report)?,
        format => Page { out: io::stdout().lock(), is_markdown: format == Format::Markdown }.report(&report)?,
    }
    Ok(Exit::findings_if(report.pools.iter().any(|pool| pool.verdict != Safety::Safe)))
}

impl<W: Write> Page<W> {
    fn report(&mut self, report: &Report) -> io::Result<()> {
        for pool in &report.pools {
            let verdict = match (pool.verdict, pool.mode) {
                (Safety::Safe, Mode::Audit) => "safe to move to warn",
                (Safety::Safe, Mode::Warn) => "safe to move to enforce",
                (Safety::Safe, Mode::Enforce) => "nothing is harmed",
                (Safety::NotSafe, Mode::Enforce) => "pods are harmed",
                (Safety::NotSafe, _) => "not safe",
                (Safety::TooLittleSeen, _) => "too little seen",
            };
            let (lead, name) = (if self.is_markdown { "- " } else { "" }, self.inert(&pool.name));
            writeln!(self.out, "{lead}Pool {name} ({}): {verdict}. {}", pool.mode.as_ref(), pool.next_step)?;
        }
        let since = report.watched_since.as_ref();
        writeln!(
            self.out,
            "\n{}",
            since.map_or("Nothing was watched in this period.".into(), |it| format!("Watched since {it}."))
        )?;
        self.list("Against every pool", singly(&report.doubts))?;
        self.list("Blind", report.blind.iter().map(|[from, to]| vec![format!("from {from} to {to}")]))?;
        report.pools.iter().try_for_each(|pool| self.pool(pool, &report.doubts))?;
        self.heading("The policy as a whole")?;
        self.list("Runners that it does not list", singly(&report.unlisted_runners))?;
        self.list("Exceptions that nothing has used", singly(&report.unused_exceptions))?;
        self.list("What the ledger cannot know", singly(&report.unknowns))
    }

    fn pool(&mut self, pool: &PoolReport, common: &[String]) -> io::Result<()> {
        self.heading(&format!("Pool {}", self.inert(&pool.name)))?;
        self.list("Because", pool.reasons.iter().filter(|why| !common.contains(why)).map(|why| vec![why.clone()]))?;
        self.list("Workloads", pool.workloads.iter().map(offender))?;
        // Runners whose jobs get the same are listed together.
        let mut injections = BTreeMap::<_, (Vec<&str>, Seen)>::new();
        for each in &pool.injections {
            let (runners, jobs) =
                injections.entry((Reverse(&each.account), &each.changes, &each.warnings)).or_default();
            runners.push(&each.runner);
            jobs.0.add(each.seen.0);
        }
        let injections = injections.into_iter().map(|((Reverse(account), changes, warnings), (runners, jobs))| {
            let account =
                account.iter().map(|name| format!("ACCOUNT: {name} replaces default, whose rights they lose"));
            let lead = [format!("{}: {}", some_of(runners), seen(jobs, "job"))].into_iter().chain(account);
            lead.chain([format!("they get {changes}")]).chain(warnings.clone()).collect()
        });
        self.list("What injection changes", injections)?;
        let mut projects = BTreeMap::<&str, Seen>::new();
        pool.projects.iter().for_each(|each| projects.entry(&each.project).or_default().0.add(each.seen.0));
        let mut projects = Vec::from_iter(projects);
        projects.sort_by_key(|(_, jobs)| Reverse(jobs.0.count));
        let name =
            |project: &str| if project.is_empty() { "other projects".into() } else { format!("project {project}") };
        self.list(
            "Jobs by project",
            projects.into_iter().map(|(project, jobs)| vec![format!("{}: {}", name(project), seen(jobs, "job"))]),
        )?;
        let uninjected = (pool.uninjected_jobs > 0).then(|| vec![count(pool.uninjected_jobs, "uninjected job")]);
        self.list("Running now", pool.strays.iter().map(|stray| vec![format!("stray {stray}")]).chain(uninjected))
    }

    fn heading(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "\n{}{text}", if self.is_markdown { "## " } else { "" })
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
        if !items.is_empty() {
            writeln!(self.out, "{title}")?;
        }
        let mut lines = items.iter().flat_map(|item| item.iter().enumerate());
        lines.try_for_each(|(index, line)| writeln!(self.out, "{}{}", leads[index.min(1)], self.inert(line)))
    }

    /// Whoever makes a pod chooses much of this text. Only in a code span does GitLab leave mentions, links and emoji alone.
    fn inert(&self, text: &str) -> String {
        let escaped =
            |each: char| if "\"'\\".contains(each) { each.to_string() } else { each.escape_debug().to_string() };
        let text: String = text.chars().map(escaped).collect();
        let fence = "`".repeat(text.split(|each| each != '`').map(str::len).max().unwrap_or(0) + 1);
        if self.is_markdown { format!("{fence} {text} {fence}") } else { text }
    }
}

fn singly(lines: &[String]) -> impl Iterator<Item = Vec<String>> {
    lines.iter().map(|line| vec![line.clone()])
}

fn offender(each: &Offender) -> Vec<String> {
    let Offender { fate, workload, namespace, requester, .. } = each;
    let runner = if each.is_job { format!(" ({requester})") } else { String::new() };
    let line = format!("{}: {workload} in {namespace}, {}{runner}", fate.as_ref(), seen(each.seen, "pod"));
    let exception = each.exception.iter().map(|entry| format!("or add under exceptions: {entry}"));
    [line, each.message.clone()].into_iter().chain(exception).collect()
}

fn seen(seen: Seen, noun: &str) -> String {
    let number = usize::try_from(seen.0.count).unwrap_or(usize::MAX);
    seen.last().map_or(format!("no new {noun} yet"), |last| format!("{}, last at {last}", count(number, noun)))
}
