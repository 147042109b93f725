//! `runner-gate doctor`: a checklist, with a remedy for each failure.

mod failed_jobs;
mod installation;
mod neighbours;
mod pools;
mod runners;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::Exit;
use super::options::Target;
use super::output::{BAD, GOOD, NOTABLE, Output, count, painted};
use crate::cluster::{Cluster, facts};
use crate::decide::{Accounts, Nodes};
use crate::policy::Policy;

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

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Worth knowing, and no fault.
    Advice,
    Fail,
    /// The check could not be made.
    Unknown,
}

#[derive(Serialize)]
struct Item {
    status: Status,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

#[derive(Serialize)]
struct Line {
    check: &'static str,
    #[serde(flatten)]
    item: Item,
}

#[derive(Default, Serialize)]
struct Checklist {
    checks: Vec<Line>,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let (cluster, is_installed) = args.target.connect().await?;
    let mut list = Checklist::default();
    list.add("registered", installation::registered(&cluster).await);
    if is_installed {
        list.add("reachable", installation::reachable(&cluster).await);
        list.add("certificate", installation::certificate(&cluster).await);
    }
    let policy = match args.target.policy(&cluster).await {
        Err(error) if args.target.has_policy_file() => return Err(error),
        Err(_) if !is_installed => None,
        loaded => {
            let (policy, item) = installation::policy(loaded);
            list.add("policy", item);
            policy
        }
    };
    // What the server publishes follows the installed policy, not a previewed one.
    if let Some(policy) = policy.as_ref().filter(|_| is_installed && !args.target.has_policy_file()) {
        list.add("filters", installation::filters(&cluster, policy).await);
        list.add("backstop", installation::backstop(&cluster, policy).await);
    }
    list.examine_cluster(&cluster, policy.as_ref(), args.since).await;

    args.output.print(&list, as_text)?;
    Ok(match (list.count(Status::Fail), list.count(Status::Unknown)) {
        (0, 1..) => Exit::CouldNotRun,
        (failures, _) => Exit::findings_if(failures > 0),
    })
}

impl Checklist {
    async fn examine_cluster(&mut self, cluster: &Cluster, policy: Option<&Policy>, since: Duration) {
        let nodes = facts::list::<Nodes>(cluster).await;
        if let Some(policy) = policy {
            self.add(
                "accounts",
                facts::list::<Accounts>(cluster).await.map(|accounts| pools::accounts(policy, &accounts)),
            );
            let known = || nodes.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"));
            self.add("nodes", known().map(|nodes| pools::marks(policy, nodes)));
            self.add("architecture", known().map(|nodes| pools::architecture(policy, nodes)));
            self.add("runners", runners::examine(cluster, policy).await);
        }
        self.add("other webhooks", neighbours::fail_closed(cluster).await);
        self.add(
            "failed jobs",
            failed_jobs::by_node(cluster, policy, &nodes.unwrap_or_else(|_| Arc::default()), since).await,
        );
    }

    fn add(&mut self, check: &'static str, items: anyhow::Result<Vec<Item>>) {
        let unknown =
            |error: anyhow::Error| Item { status: Status::Unknown, message: format!("{error:#}"), remedy: None };
        self.checks
            .extend(items.unwrap_or_else(|error| vec![unknown(error)]).into_iter().map(|item| Line { check, item }));
    }

    fn count(&self, status: Status) -> usize {
        self.checks.iter().filter(|line| line.item.status == status).count()
    }
}

fn ok(message: impl Into<String>) -> Item {
    Item { status: Status::Ok, message: message.into(), remedy: None }
}

fn advice(message: impl Into<String>, remedy: impl Into<String>) -> Item {
    Item { status: Status::Advice, message: message.into(), remedy: Some(remedy.into()) }
}

fn fail(message: impl Into<String>, remedy: impl Into<String>) -> Item {
    Item { status: Status::Fail, ..advice(message, remedy) }
}

fn or_ok(items: Vec<Item>, message: impl Into<String>) -> Vec<Item> {
    if items.is_empty() { vec![ok(message)] } else { items }
}

/// "a, b, c and 4 more".
fn some_of(mut names: Vec<&str>) -> String {
    names.sort_unstable();
    let shown = names[..names.len().min(5)].join(", ");
    if names.len() > 5 { format!("{shown} and {} more", names.len() - 5) } else { shown }
}

fn as_text(out: &mut dyn Write, list: &Checklist) -> io::Result<()> {
    for Line { check, item } in &list.checks {
        let (style, word) = match item.status {
            Status::Ok => (GOOD, "ok"),
            Status::Advice => (NOTABLE, "advice"),
            Status::Fail => (BAD, "FAIL"),
            Status::Unknown => (NOTABLE, "unknown"),
        };
        writeln!(out, "{} {check}: {}", painted(style, format!("{word:7}")), item.message)?;
        item.remedy.iter().try_for_each(|remedy| writeln!(out, "        -> {remedy}"))?;
    }
    let (failures, unknown) = (count(list.count(Status::Fail), "failure"), list.count(Status::Unknown));
    writeln!(
        out,
        "\n{failures}{}.",
        if unknown > 0 { format!("; {} could not be made", count(unknown, "check")) } else { String::new() }
    )
}
