//! Finds jobs that wait, groups recently failed ones by node, and names the causes that GitLab's job log hides.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;

use super::item::{Item, advice, fail, or_ok};
use crate::cluster::Cluster;
use crate::engine::decide::Nodes;
use crate::engine::decide::scheduling::fit;
use crate::engine::pod::gitlab;
use crate::engine::pod::stored::StoredPod;
use crate::engine::rules::{Rules, Subject, gitlab_markers};
use crate::engine::text::{OneLine, count, some_of};
use crate::gitlab::failure::pod::{self, Event};
use crate::gitlab::failure::{Cause, Source, diagnose};

pub async fn by_node(
    cluster: &Cluster,
    rules: Option<&Rules>,
    nodes: &Nodes,
    since: Duration,
) -> anyhow::Result<Vec<Item>> {
    let mut waiting: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let mut failed: BTreeMap<(String, Option<&str>), BTreeSet<String>> = BTreeMap::new();
    let mut note = |node: &str, cause: Option<&'static Cause>, pod: String| {
        failed
            .entry((OneLine(node).to_string(), cause.map(|it| &*it.id)))
            .or_default()
            .insert(OneLine(&pod).to_string());
    };

    let markers = gitlab_markers();
    let visit = |stored: &StoredPod<'_>| {
        let (metadata, node) = (&stored.metadata, &*stored.spec.node_name);
        let subject = Subject::stored(&metadata.namespace, stored.pod());
        let is_job = markers.holds(&subject)
            || rules.iter().flat_map(|rules| rules.pools()).any(|(_, pool)| pool.roles.job.holds(&subject));
        let cause =
            pod::of_status(stored, nodes).filter(|found| found.is_sure && !node.is_empty()).map(|found| found.cause);
        let (name, created) = (format!("{}/{}", &*metadata.namespace, &*metadata.name), &metadata.creation_timestamp);
        match cause.is_some() || stored.has_failed() {
            _ if !is_job => {}
            true if !node.is_empty() && is_within(since, created) => note(node, cause, name),
            false if stored.status.phase == "Pending" && !is_within(Duration::from_secs(60), created) => {
                waiting.entry(why_it_waits(stored, nodes)).or_default().push(name)
            }
            _ => {}
        }
    };
    cluster.each_pod(Default::default(), visit).await?;
    // The runner deletes a failed job's pod at once. Its Events stay for an hour.
    let visit = |event: Event| {
        let cause = diagnose(Source::Start, event.text().as_slice()).map(|found| found.cause);
        let (namespace, name) =
            (event.involved_object.namespace.unwrap_or_default(), event.involved_object.name.unwrap_or_default());
        let is_relevant = gitlab::project_in(&name).is_some()
            && is_within(since, event.last_timestamp.as_deref().unwrap_or_default());
        if is_relevant && cause.is_some_and(|cause| !cause.is_symptom()) {
            note(&event.source.host.unwrap_or(event.reporting_instance), cause, format!("{namespace}/{name}"));
        }
    };
    cluster
        .each_in::<core::Event, _>(None, ListParams::default().fields("type=Warning,involvedObject.kind=Pod"), visit)
        .await?;

    let items = failed.iter().map(|((node, cause), pods)| {
        let lead = format!("{} failed on node {node} ({})", count(pods.len(), "job"), some_of(pods));
        let Some(cause) = Cause::all().iter().find(|each| Some(&*each.id) == *cause) else {
            return advice(
                lead + " for other reasons",
                "See `kubectl describe pod`. Many on one node point to the node.",
            );
        };
        // The rest are as likely the job's own doing.
        let is_the_nodes = ["cannot_unpack", "wrong_architecture"].contains(&cause.name());
        let message = format!("{lead}: {}", cause.says);
        if is_the_nodes { fail(message, cause.remedy()) } else { advice(message, cause.remedy()) }
    });
    let waiting = waiting.into_iter().map(|(cause, pods)| {
        let jobs = format!("{} {}", count(pods.len(), "job"), if pods.len() == 1 { "has" } else { "have" });
        fail(
            format!("{jobs} been Pending for over a minute ({}): {cause}", some_of(pods)),
            "Run `runner-gate explain POD`.",
        )
    });
    Ok(or_ok(
        waiting.chain(items).collect(),
        format!("none is waiting, and none failed within {}", humantime::format_duration(since)),
    ))
}

fn why_it_waits(stored: &StoredPod<'_>, nodes: &Nodes) -> String {
    let (node, fit) = (&*stored.spec.node_name, fit(&stored.spec, nodes));
    let reason =
        stored.status.states().find_map(|state| state.waiting.as_ref()).map_or("no reason given", |each| &each.reason);
    match stored.status.unschedulable() {
        _ if !node.is_empty() => format!("node {} has not started it ({})", OneLine(node), OneLine(reason)),
        _ if fit.open.is_empty() && !fit.ruled_out.is_empty() => fit.lines(|_| "").join("; "),
        Some(message) => OneLine(message).to_string(),
        None => "no scheduler has looked at it".to_owned(),
    }
}

/// A time that is missing counts as recent.
fn is_within(span: Duration, time: &str) -> bool {
    !humantime::parse_rfc3339(time).is_ok_and(|time| SystemTime::now().duration_since(time).is_ok_and(|age| age > span))
}
