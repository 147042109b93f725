//! Explains a job from its pod, or from the Events that outlive the pod.

use super::explanation::Explanation;
use crate::cluster::{ApiError, Cluster, facts};
use crate::engine::decide::Nodes;
use crate::engine::pod::gitlab;
use crate::engine::pod::stored::StoredPod;
use crate::engine::policy::{Policy, is_account_name};
use crate::engine::text::OneLine;
use crate::engine::waiting::{Audience, Surroundings, Usage};
use crate::gitlab::failure::events::{self, Event};
use crate::gitlab::failure::{pod, waiting};
use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;

/// The log's own reader never sends the user back here.
const READ_THE_LOG: &str = "The job's log says how its script ended: pass it with --log.";

pub enum Job<'a> {
    /// A pod's namespace and name. With no namespace, all are searched.
    Pod(Option<&'a str>, &'a str),
    Url(&'a str),
}

/// `policy` tells what runner-gate added, where it is installed.
pub async fn of_job(cluster: &Cluster, job: Job<'_>, policy: Option<&Policy>) -> anyhow::Result<Explanation> {
    let (namespace, name) = match job {
        Job::Pod(Some(namespace), name) => (Some(namespace.to_owned()), name.to_owned()),
        Job::Pod(None, name) => {
            ensure!(is_account_name(name), "\"{}\" is neither a pod's name nor a job's URL", OneLine(name));
            let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
            let found = find(cluster, by_name, |_| true).await.context("name its namespace with -n")?;
            (found.map(|(namespace, _)| namespace), name.to_owned())
        }
        Job::Url(url) => match find(cluster, ListParams::default(), |pod| is_at(pod, url)).await? {
            Some((namespace, name)) => (Some(namespace), name),
            None => return Ok(Explanation::of(format!("That job's pod is gone. {READ_THE_LOG}"), None)),
        },
    };
    if let Some(namespace) = &namespace {
        match cluster.clone().pod_json(namespace.clone(), name.clone()).await {
            Err(error) if matches!(error.downcast_ref(), Some(ApiError::Refused { code: 404, .. })) => {}
            json => return of_pod(cluster, &json?, policy).await,
        }
    }
    of_events(cluster, namespace.as_deref(), &name).await
}

/// The namespace and name of the last such pod.
async fn find(
    cluster: &Cluster,
    params: ListParams,
    is_it: impl Fn(&StoredPod<'_>) -> bool,
) -> anyhow::Result<Option<(String, String)>> {
    let mut found = None;
    let visit = |pod: &StoredPod<'_>| {
        if is_it(pod) {
            found = Some((pod.metadata.namespace.to_string(), pod.metadata.name.to_string()));
        }
    };
    cluster.each_pod(params, visit).await?;
    Ok(found)
}

fn is_at(pod: &StoredPod<'_>, url: &str) -> bool {
    let page = url.split(['?', '#']).next().unwrap_or(url).trim_end_matches('/').trim_end_matches("/raw");
    pod.pod().annotation(gitlab::URL_ANNOTATION) == Some(page)
}

async fn of_pod(cluster: &Cluster, json: &str, policy: Option<&Policy>) -> anyhow::Result<Explanation> {
    let stored: StoredPod<'_> = serde_json::from_str(json).map_err(|_| ApiError::Undecodable)?;
    let (namespace, name) = (&*stored.metadata.namespace, &*stored.metadata.name);
    // Whoever has a red pipeline may well lack the right to list nodes.
    let nodes = facts::list::<Nodes>(cluster).await.ok();
    let title = format!("Pod {namespace}/{name}");
    if stored.spec.node_name.is_empty() {
        return Ok(of_waiting(cluster, &title, &stored, nodes.as_deref(), policy).await);
    }
    let node = OneLine(&stored.spec.node_name);
    let by_status = pod::of_status(&stored, &nodes.unwrap_or_default());
    let is_well = stored.status.phase != "Pending" && !stored.has_failed();
    let found = match by_status {
        None if is_well => {
            let (phase, account) = (OneLine(&stored.status.phase), OneLine(stored.spec.account()));
            return Ok(Explanation::fine(format!("{title} is {phase} on node {node}, as {account}.")));
        }
        // During a back-off, only the Events have the registry's answer.
        Some(found) if !found.cause.is_symptom() => Some(found),
        vague => events::of_events(&events(cluster, Some(namespace), name).await.unwrap_or_default()).or(vague),
    };
    let summary = match (&found, stored.has_failed()) {
        (Some(_), _) => format!("{title} is on node {node}."),
        (None, true) => format!(
            "{title} failed on node {node}, and its status does not say why. See `kubectl logs` for its containers."
        ),
        (None, false) => {
            format!("{title} is on node {node}, which is still starting it. Nothing has gone wrong so far.")
        }
    };
    Ok(Explanation::of(summary, found))
}

async fn of_waiting(
    cluster: &Cluster,
    title: &str,
    stored: &StoredPod<'_>,
    nodes: Option<&Nodes>,
    policy: Option<&Policy>,
) -> Explanation {
    let Some(nodes) = nodes else {
        let summary = format!("{title} waits for a node. The right to list nodes would tell more.");
        return Explanation::of(summary, waiting::by_scheduler(stored));
    };
    let mut usage = Usage::default();
    let count = |pod: &StoredPod<'_>| usage.count(pod);
    let has_usage = cluster.each_pod(ListParams::default().fields("spec.nodeName!="), count).await.is_ok();
    let surroundings = Surroundings { nodes, usage: has_usage.then_some(&usage), policy };
    let found = waiting::of_outlook(stored, surroundings, &surroundings.outlook(stored.pod()), Audience::Operator);
    let lacks_room = ["unschedulable/requests", "unschedulable/too_large"].contains(&&*found.cause.id);
    let mut explanation = Explanation::of(format!("{title} waits for a node."), Some(found));
    if lacks_room {
        explanation.causes[0].cause = "no_room";
    }
    explanation
}

pub async fn events(cluster: &Cluster, namespace: Option<&str>, name: &str) -> anyhow::Result<Vec<Event>> {
    let mut events = Vec::new();
    let about_it = ListParams::default().fields(&format!("involvedObject.kind=Pod,involvedObject.name={name}"));
    cluster.each_in::<core::Event, Event>(namespace, about_it, |event| events.push(event)).await?;
    Ok(events)
}

async fn of_events(cluster: &Cluster, namespace: Option<&str>, name: &str) -> anyhow::Result<Explanation> {
    let events = events(cluster, namespace, name).await?;
    let found = events::of_events(&events);
    let summary = match (events.is_empty(), &found) {
        (true, _) => format!("There is no pod {name}, and no Event about one; they last an hour. {READ_THE_LOG}"),
        (false, None) => format!("Pod {name} is gone, and its Events name no cause. {READ_THE_LOG}"),
        (false, Some(_)) => format!("Pod {name} is gone. This is from its Events."),
    };
    Ok(Explanation::of(summary, found))
}
