//! The status as text, with long lists cut.

use std::io::{self, Write};

use super::findings::{Job, PoolRow, Status};
use crate::commands::shared::output::{BAD, GOOD, NOTABLE, painted, table};
use crate::engine::text::{count, some_of};

const MAX_ITEMS: usize = 10;
const GI: f64 = (1u64 << 30) as f64;
const UNLISTED: &str = "(unlisted)";

pub fn print(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    let header = ["POOL", "MODE", "NODES", "FREE CPU", "FREE MEMORY", "RUNNING", "WAITING", "OLDEST"].map(String::from);
    table(out, "", [header].into_iter().chain(status.pools.iter().map(row)).collect())?;
    for queue in status.waiting.iter().take(MAX_ITEMS) {
        writeln!(out, "\n{}: {}", queue.pool.as_deref().unwrap_or(UNLISTED), queue.message)?;
        jobs(out, &queue.jobs)?;
        queue.remedy.iter().try_for_each(|remedy| writeln!(out, "  -> {remedy}"))?;
    }
    rest(out, status.waiting.len(), "cause")?;
    leftovers(out, status)?;
    failures(out, status)?;
    list(out, "Managers that are not ready:", &status.managers_not_ready)?;
    status.suspension.iter().try_for_each(|words| writeln!(out, "\n{}.", painted(NOTABLE, words)))?;
    list(out, "Could not look at:", &status.gaps)?;
    if !status.has_findings() && status.gaps.is_empty() {
        writeln!(out, "\n{}", painted(GOOD, "No job is stuck."))?;
    }
    Ok(())
}

fn row(pool: &PoolRow) -> [String; 8] {
    let tenths = |number: f64| (number * 10.0).round() / 10.0;
    let or_dash = |cell: Option<String>| cell.unwrap_or("-".into());
    let room = pool.room.as_ref();
    [
        pool.name.clone().unwrap_or(UNLISTED.into()),
        or_dash(pool.mode.map(|mode| mode.as_ref().into())),
        or_dash(room.map(|room| room.nodes.to_string())),
        or_dash(room.map(|room| format!("{} of {}", tenths(room.free_cpu), tenths(room.cpu)))),
        or_dash(room.map(|it| format!("{} of {}Gi", tenths(it.free_memory_bytes / GI), tenths(it.memory_bytes / GI)))),
        pool.running.to_string(),
        pool.waiting.to_string(),
        or_dash(pool.oldest_wait_seconds.map(age)),
    ]
}

fn leftovers(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    if !status.leftovers.is_empty() {
        let title = format!("{}, which no running manager can own:", count(status.leftovers.len(), "leftover pod"));
        writeln!(out, "\n{}", painted(BAD, title))?;
        jobs(out, &status.leftovers)?;
    }
    status.delete_commands.iter().try_for_each(|command| writeln!(out, "  {command}"))?;
    for each in &status.undecided {
        writeln!(out, "\nCould not tell whether {} left over: {}.", are(each.jobs.len()), each.reason)?;
    }
    Ok(())
}

fn failures(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    if !status.failures.is_empty() {
        writeln!(out, "\nRecent failures:")?;
    }
    for each in status.failures.iter().take(MAX_ITEMS) {
        let nodes: std::collections::BTreeSet<&String> = each.jobs.iter().flat_map(|job| &job.node).collect();
        let place = if nodes.is_empty() { String::new() } else { format!(" on {}", some_of(nodes)) };
        let last = age(each.jobs[0].age_seconds);
        writeln!(out, "  {}{place}, the last {last} ago: {}", count(each.jobs.len(), "job"), each.message)?;
    }
    rest(out, status.failures.len(), "cause")
}

fn jobs(out: &mut dyn Write, jobs: &[Job]) -> io::Result<()> {
    let row = |job: &Job| {
        let project = job.project.as_ref().map(|id| format!("project {id}"));
        [job.path(), project.unwrap_or_default(), age(job.age_seconds), job.url.clone().unwrap_or_default()]
    };
    table(out, "  ", jobs.iter().take(MAX_ITEMS).map(row).collect())?;
    rest(out, jobs.len(), "job")
}

fn list(out: &mut dyn Write, title: &str, lines: &[String]) -> io::Result<()> {
    if !lines.is_empty() {
        writeln!(out, "\n{}", painted(NOTABLE, title))?;
    }
    lines.iter().take(MAX_ITEMS).try_for_each(|line| writeln!(out, "  {line}"))?;
    rest(out, lines.len(), "line")
}

fn rest(out: &mut dyn Write, total: usize, noun: &str) -> io::Result<()> {
    match total.saturating_sub(MAX_ITEMS) {
        0 => Ok(()),
        more => writeln!(out, "  and {}; see -o json", count(more, &format!("more {noun}"))),
    }
}

fn are(pods: usize) -> String {
    format!("{} {}", count(pods, "job pod"), if pods == 1 { "is" } else { "are" })
}

fn age(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
