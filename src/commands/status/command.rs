//! `runner-gate status`: each pool's queue, and its causes. It only reads.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail};
use itertools::Itertools;

use super::findings::{Job, PoolRow, Room, Status, Undecided};
use super::survey::{Phase, Survey, Surveyed};
use super::{recent_failures, text, waiting_jobs};
use crate::cluster::{ApiError, Cluster, facts, installed};
use crate::commands::shared::options::Target;
use crate::commands::shared::output::{Exit, Output};
use crate::engine::decide::{Node, Nodes};
use crate::engine::pod::resources::{CPU, MEMORY};
use crate::engine::policy::Pool;
use crate::engine::rules::Rules;
use crate::gitlab::runner::leftovers::Ownership;
use crate::gitlab::runner::{Manager, workloads};
use crate::server::control::suspension::Record;

const RIGHTS: [&str; 5] = ["nodes", "pods", "events", "deployments.apps", "statefulsets.apps"];

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 all is well, 1 findings, 2 could not run, or could not see all.")]
pub struct Args {
    /// How far back to look for failed jobs. Kubernetes keeps Events for an hour
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = humantime::parse_duration)]
    since: Duration,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let status = match examine(&args).await {
        Err(error) if error.chain().any(|cause| cause.downcast_ref().is_some_and(ApiError::is_forbidden)) => {
            let lacking = lacking_rights(&args.target.locator.connection.connect().await?).await;
            bail!("{error:#}{lacking}");
        }
        status => status?,
    };
    args.output.print(&status, text::print)?;
    Ok(match status.has_findings() {
        false if !status.gaps.is_empty() => Exit::CouldNotRun,
        has_findings => Exit::findings_if(has_findings),
    })
}

/// So that nobody has to find them one run at a time.
async fn lacking_rights(cluster: &Cluster) -> String {
    let mut lacking = Vec::new();
    for resource in RIGHTS {
        let is_allowed = cluster.is_allowed(None, "list", resource, "").await;
        lacking.extend(matches!(is_allowed, Ok(false)).then_some(resource));
    }
    if lacking.is_empty() {
        String::new()
    } else {
        format!("\nstatus needs to list, in all namespaces: {}", lacking.join(", "))
    }
}

async fn examine(args: &Args) -> anyhow::Result<Status> {
    let (cluster, is_installed) = args.target.connect().await?;
    let rules = Rules::new(match args.target.preview(&cluster.installation.namespace)? {
        Some(policy) => policy,
        None if is_installed => installed::policy(&cluster).await.context("pass --policy FILE to go without it")?,
        None => bail!("runner-gate is not installed here; pass --policy FILE, which `runner-gate init` drafts"),
    });
    let mut gaps = Vec::new();
    let mut note = |what: &str, error: anyhow::Error| gaps.push(format!("{what}: {error:#}"));
    let nodes = facts::list::<Nodes>(&cluster).await?;
    let managers = workloads::find(&cluster).await.map_err(|error| note("managers and leftover pods", error)).ok();
    let survey = Survey::take(&cluster, Some(&rules), &nodes, managers.as_deref()).await?;
    let failures = recent_failures(&cluster, &survey, args.since).await.map_err(|error| note("recent failures", error));
    let record = if is_installed { Record::read(&cluster).await } else { Ok(Record::default()) };
    let suspension = record.map_err(|error| note("any suspension", error)).unwrap_or_default().in_words();

    let leftovers: Vec<Job> = survey.leftovers().map(|each| each.job.clone()).collect();
    let unlisted = Some(row(&survey, None)).filter(|row| row.running + row.waiting > 0);
    Ok(Status {
        pools: rules.policy.pools.iter().map(|pool| row(&survey, Some(pool))).chain(unlisted).collect(),
        waiting: waiting_jobs(&survey),
        delete_commands: delete_commands(&leftovers),
        leftovers,
        undecided: undecided(&survey),
        failures: failures.unwrap_or_default(),
        managers_not_ready: managers.iter().flatten().filter_map(|manager| not_ready(&survey, manager)).collect(),
        suspension,
        gaps,
    })
}

fn row(survey: &Survey<'_>, pool: Option<&Pool>) -> PoolRow {
    let jobs = || survey.jobs.iter().filter(|each| each.pool.map(|it| it.index) == pool.map(|it| it.index));
    let waiting = || jobs().filter(|each| Surveyed::is_waiting(each));
    PoolRow {
        name: pool.map(|pool| pool.name.clone()),
        mode: pool.map(|pool| pool.mode),
        room: pool.filter(|pool| pool.has_nodes()).map(|pool| room(survey, pool)),
        running: jobs().filter(|each| matches!(each.phase, Phase::Running)).count(),
        waiting: waiting().count(),
        oldest_wait_seconds: waiting().map(|each| each.job.age_seconds).max(),
    }
}

fn room(survey: &Survey<'_>, pool: &Pool) -> Room {
    let mut room = Room::default();
    for node in survey.nodes.iter().filter(|node| node.is_in(pool)) {
        room.nodes += 1;
        room.cpu += node.allocatable.get(CPU).units();
        room.memory_bytes += node.allocatable.get(MEMORY).units();
        if !node.taints.iter().any(|taint| taint.key == Node::CORDON) {
            room.free_cpu += survey.usage.free(node, CPU).units();
            room.free_memory_bytes += survey.usage.free(node, MEMORY).units();
        }
    }
    room
}

/// Kubernetes holds both names to letters, digits, '-' and '.', so they need no quotes.
fn delete_commands(leftovers: &[Job]) -> Vec<String> {
    let by_namespace = leftovers.iter().into_group_map_by(|job| &job.namespace);
    let command = |(namespace, jobs): (&String, Vec<&Job>)| {
        format!("kubectl delete pod --namespace {namespace} {}", jobs.iter().map(|job| &job.pod).join(" "))
    };
    by_namespace.into_iter().map(command).sorted().collect()
}

fn undecided(survey: &Survey<'_>) -> Vec<Undecided> {
    let mut by_reason = BTreeMap::<&'static str, Vec<Job>>::new();
    for each in &survey.jobs {
        if let Ownership::Unknown(reason) = each.ownership {
            by_reason.entry(reason).or_default().push(each.job.clone());
        }
    }
    by_reason.into_iter().map(|(reason, jobs)| Undecided { reason, jobs }).collect()
}

fn not_ready(survey: &Survey<'_>, manager: &Manager) -> Option<String> {
    let own = survey.processes.iter().filter(|process| process.manager.is_some_and(|it| std::ptr::eq(it, manager)));
    let troubles: String =
        own.filter_map(|it| Some(format!("; pod {} is in {}", it.pod, it.trouble.as_ref()?))).collect();
    Some(format!("{}/{} {}{troubles}", manager.namespace, manager.name, manager.why_not_ready()?))
}
