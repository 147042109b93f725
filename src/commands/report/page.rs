//! The report as text or Markdown. What needs doing is shown in full, and the rest briefly.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use super::findings::{Change, ChangeKind, Offender, PoolReport, Report, Safety, Seen};
use crate::engine::policy::Mode;
use crate::engine::text::{count, some_of};
use crate::server::ledger::JOBS;

/// The most items of one list that are printed: of those that need doing, and of the rest. JSON has them all.
const MANY: usize = 100;
const FEW: usize = 5;

/// A line and its details.
type Item = Vec<String>;

pub struct Page<W> {
    pub out: W,
    pub is_markdown: bool,
}

impl<W: Write> Page<W> {
    pub fn report(&mut self, report: &Report) -> io::Result<()> {
        if let Some(changes) = &report.changes {
            let lead = if changes.is_empty() {
                "This edit changes nothing for the pods that were seen."
            } else {
                "This edit:"
            };
            writeln!(self.out, "{lead}")?;
            for alike in changes.chunk_by(|a, b| a.change == b.change) {
                self.list(title_of(alike[0].change), MANY, alike.iter().map(change))?;
            }
            writeln!(self.out)?;
        }
        report.pools.iter().try_for_each(|pool| self.verdict(pool))?;
        writeln!(self.out, "\n{}", watched(report))?;
        self.list("Against every pool", MANY, singly(&report.doubts))?;
        self.list("Blind", FEW, report.blind.iter().rev().map(|[from, to]| vec![format!("from {from} to {to}")]))?;
        report.pools.iter().try_for_each(|pool| self.pool(pool, &report.doubts))?;
        self.heading("The policy as a whole")?;
        self.list("Runners that it does not list", MANY, singly(&report.unlisted_runners))?;
        self.list("Exceptions that nothing has used", MANY, singly(&report.unused_exceptions))?;
        self.list("Left out", FEW, singly(&report.ignored))?;
        self.list("What was not examined", MANY, singly(&report.unknowns))
    }

    fn verdict(&mut self, pool: &PoolReport) -> io::Result<()> {
        let verdict = match (pool.verdict, pool.mode) {
            (Safety::Safe, Mode::Audit) => "safe to move to warn",
            (Safety::Safe, Mode::Warn) => "safe to move to enforce",
            (Safety::Safe, Mode::Enforce) => "nothing is harmed",
            (Safety::NotSafe, Mode::Enforce) => "pods are harmed",
            (Safety::NotSafe, _) => "not safe",
            (Safety::TooLittleSeen, _) => "too little seen",
        };
        let lead = if self.is_markdown { "- " } else { "" };
        writeln!(
            self.out,
            "{lead}Pool {} ({}): {verdict}. {}",
            self.inert(&pool.name),
            pool.mode.as_ref(),
            pool.next_step
        )
    }

    fn pool(&mut self, pool: &PoolReport, common: &[String]) -> io::Result<()> {
        self.heading(&format!("Pool {}", self.inert(&pool.name)))?;
        self.list(
            "Because",
            MANY,
            pool.reasons.iter().filter(|why| !common.contains(why)).map(|why| vec![why.clone()]),
        )?;
        let (old, new): (Vec<&Offender>, Vec<&Offender>) = pool.workloads.iter().partition(|each| each.is_already_so);
        let (harmed, unharmed): (Vec<&Offender>, Vec<&Offender>) =
            new.into_iter().partition(|each| each.fate.is_harm());
        self.list("Workloads", MANY, harmed.into_iter().map(in_full))?;
        self.list("Changed, with no harm", FEW, unharmed.into_iter().map(|each| vec![headline(each)]))?;
        self.list("As under the running policy", FEW, old.into_iter().map(|each| vec![headline(each)]))?;
        self.list("What injection changes", MANY, injections(pool).into_iter())?;
        self.list("Jobs by project", FEW, projects(pool).into_iter())?;
        let uninjected = (pool.uninjected_jobs > 0).then(|| vec![count(pool.uninjected_jobs, "uninjected job")]);
        let strays = pool.strays.iter().map(|stray| vec![format!("stray {stray}")]);
        self.list("Running now", FEW, uninjected.into_iter().chain(strays))
    }

    fn heading(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "\n{}{text}", if self.is_markdown { "## " } else { "" })
    }

    fn list(&mut self, title: &str, most: usize, items: impl Iterator<Item = Item>) -> io::Result<()> {
        let mut items: Vec<Item> = items.collect();
        if items.len() > most {
            let more = items.split_off(most).len();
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

fn watched(report: &Report) -> String {
    let Some(since) = &report.watched_since else { return "Nothing was watched in this period.".into() };
    let period = match report.watched.period_seconds {
        seconds if seconds % 86_400 == 0 => count((seconds / 86_400) as usize, "day"),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    };
    format!(
        "Watched {}% of {period}, since {since}, and examined every pod and workload that exists now.\n\
         Counts are totals, and may reach back before that.",
        report.watched.percent
    )
}

fn singly(lines: &[String]) -> impl Iterator<Item = Item> {
    lines.iter().map(|line| vec![line.clone()])
}

fn title_of(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Rejected => "Newly rejects",
        ChangeKind::Stranded => "Leaves with no node",
        ChangeKind::Account => "Gives another account to",
        ChangeKind::Confined => "Newly confines",
        ChangeKind::Steered => "Newly steers",
        ChangeKind::Moved => "Moves",
        ChangeKind::Admitted => "Newly admits",
    }
}

fn change(each: &Change) -> Item {
    vec![subject(&each.workload, &each.namespace, &each.requester, each.seen), each.message.clone()]
}

fn subject(workload: &str, namespace: &str, requester: &str, pods: Seen) -> String {
    let runner = if workload == JOBS { format!(" ({requester})") } else { String::new() };
    format!("{workload} in {namespace}, {}{runner}", seen(pods, "pod"))
}

fn headline(each: &Offender) -> String {
    format!("{}: {}", each.fate.as_ref(), subject(&each.workload, &each.namespace, &each.requester, each.seen))
}

fn in_full(each: &Offender) -> Item {
    let mut item = vec![headline(each), each.message.clone()];
    item.extend((!each.alike.is_empty()).then(|| format!("the count includes {}", some_of(&each.alike))));
    item.extend(each.exception.iter().map(|entry| format!("or add under exceptions: {entry}")));
    if each.is_gone {
        let name = if each.alike.is_empty() { each.workload.clone() } else { format!("{} *", kind_of(&each.workload)) };
        let argument = format!("{}/{name}", each.namespace).replace('\'', r"'\''");
        item.push(format!("or, if it is gone for good, pass --ignore '{argument}'"));
    }
    item
}

fn kind_of(workload: &str) -> &str {
    workload.split(' ').next().unwrap_or_default()
}

/// Runners whose jobs get the same are listed together.
fn injections(pool: &PoolReport) -> Vec<Item> {
    let mut groups = BTreeMap::<_, (Vec<&str>, Seen)>::new();
    for each in &pool.injections {
        let (runners, jobs) = groups.entry((Reverse(&each.account), &each.changes, &each.warnings)).or_default();
        runners.push(&each.runner);
        jobs.0.add(each.seen.0);
    }
    let mut items = Vec::new();
    for ((Reverse(account), changes, warnings), (runners, jobs)) in groups {
        let mut item = vec![format!("{}: {}", some_of(runners), seen(jobs, "job"))];
        item.extend(account.iter().map(|name| format!("ACCOUNT: {name} replaces default, whose rights they lose")));
        item.push(format!("they get {changes}"));
        item.extend(warnings.iter().cloned());
        items.push(item);
    }
    items
}

fn projects(pool: &PoolReport) -> Vec<Item> {
    let mut projects = BTreeMap::<&str, Seen>::new();
    pool.projects.iter().for_each(|each| projects.entry(&each.project).or_default().0.add(each.seen.0));
    let mut projects = Vec::from_iter(projects);
    projects.sort_by_key(|(_, jobs)| Reverse(jobs.0.count));
    let name = |project: &str| if project.is_empty() { "other projects".into() } else { format!("project {project}") };
    projects.into_iter().map(|(project, jobs)| vec![format!("{}: {}", name(project), seen(jobs, "job"))]).collect()
}

fn seen(seen: Seen, noun: &str) -> String {
    let number = usize::try_from(seen.0.count).unwrap_or(usize::MAX);
    seen.last().map_or(format!("no new {noun} yet"), |last| format!("{}, last at {last}", count(number, noun)))
}
