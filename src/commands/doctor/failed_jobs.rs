//! The jobs that wait or have failed, as `status` finds them.

use std::collections::BTreeSet;
use std::time::Duration;

use super::item::{Item, advice, fail, or_ok};
use crate::cluster::Cluster;
use crate::commands::status::{Job, Survey, recent_failures, waiting_jobs};
use crate::engine::decide::Nodes;
use crate::engine::rules::Rules;
use crate::engine::text::{count, some_of};

/// The other causes are as likely the job's own doing.
const OF_THE_NODE: [&str; 2] = ["cannot_unpack", "wrong_architecture"];

pub async fn examine(
    cluster: &Cluster,
    rules: Option<&Rules>,
    nodes: &Nodes,
    since: Duration,
) -> anyhow::Result<Vec<Item>> {
    let survey = Survey::take(cluster, rules, nodes, None).await?;
    let mut items = Vec::new();
    for queue in waiting_jobs(&survey) {
        let is_the_nodes = queue.cause.is_some_and(|cause| OF_THE_NODE.contains(&cause));
        let message = format!("{} ({})", queue.message, whereabouts(&queue.jobs));
        if is_the_nodes {
            items.push(fail(message, queue.remedy.unwrap_or_default()));
        } else if queue.jobs[0].age_seconds >= Job::PATIENCE_SECONDS {
            items.push(fail(format!("Pending for over a minute: {message}"), "Run `runner-gate status`."));
        }
    }
    for each in recent_failures(cluster, &survey, since).await? {
        let message =
            format!("{} failed ({}): {}", count(each.jobs.len(), "job"), whereabouts(&each.jobs), each.message);
        let is_the_nodes = each.cause.is_some_and(|cause| OF_THE_NODE.contains(&cause));
        items.push(if is_the_nodes { fail(message, each.remedy) } else { advice(message, each.remedy) });
    }
    let since = humantime::format_duration(since);
    Ok(or_ok(items, format!("none is stuck, and no pod or Event shows one that failed within {since}")))
}

fn whereabouts(jobs: &[Job]) -> String {
    let pods = some_of(jobs.iter().map(Job::path));
    let nodes: BTreeSet<&String> = jobs.iter().flat_map(|job| &job.node).collect();
    if nodes.is_empty() { pods } else { format!("{pods}, on {}", some_of(nodes)) }
}
