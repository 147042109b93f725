//! Explains a job from its pod, or from the Events that outlive the pod.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;
use serde_json::Value;

use super::explanation::{Explanation, Finding};
use crate::cluster::{ApiError, Cluster, facts};
use crate::engine::decide::Nodes;
use crate::engine::decide::scheduling::{Obstacle, fit};
use crate::engine::pod::gitlab;
use crate::engine::pod::stored::StoredPod;
use crate::engine::policy::{Policy, is_account_name};
use crate::engine::text::{OneLine, some_of};
use crate::gitlab::failure::pod::{self, Event};
use crate::gitlab::failure::{Source, diagnose};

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
    let nodes = facts::list::<Nodes>(cluster).await.unwrap_or_default();
    let (title, node) = (format!("Pod {namespace}/{name}"), OneLine(&stored.spec.node_name));
    let by_status = pod::of_status(&stored, &nodes);
    if stored.spec.node_name.is_empty() {
        let pod: Value = serde_json::from_str(json).map_err(|_| ApiError::Undecodable)?;
        let scheduler = format!("NoScheduler: {}", pod["spec"]["schedulerName"].as_str().unwrap_or_default());
        let found = by_status.or_else(|| diagnose(Source::Scheduler, &[scheduler]));
        let finding = found.map(|found| with_obstacles(found.into(), &stored, &pod["spec"], &nodes, policy));
        return Ok(Explanation::of(format!("{title} waits for a node."), finding));
    }
    let is_well = stored.status.phase != "Pending" && !stored.has_failed();
    let found = match by_status {
        None if is_well => {
            let (phase, account) = (OneLine(&stored.status.phase), OneLine(stored.spec.account()));
            return Ok(Explanation::fine(format!("{title} is {phase} on node {node}, as {account}.")));
        }
        // During a back-off, only the Events have the registry's answer.
        Some(found) if !found.cause.is_symptom() => Some(found),
        vague => pod::of_events(&events(cluster, Some(namespace), name).await.unwrap_or_default()).or(vague),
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
    Ok(Explanation::of(summary, found.map(Finding::from)))
}

/// Says which part of the pod's placement rules out which nodes, and which requests do not fit on the rest.
fn with_obstacles(
    mut finding: Finding,
    stored: &StoredPod<'_>,
    spec: &Value,
    nodes: &Nodes,
    policy: Option<&Policy>,
) -> Finding {
    if finding.cause != "unschedulable" || nodes.iter().next().is_none() {
        return finding;
    }
    let fit = fit(&stored.spec, nodes);
    finding.details.extend(fit.lines(|obstacle| match obstacle {
        Obstacle::Taint(_) => "",
        _ if pod::is_by_policy(obstacle, stored.pod(), policy) => {
            " (added by runner-gate, unless the pod came with it)"
        }
        _ => " (the pod's own)",
    }));
    let scarce = stored.status.unschedulable().unwrap_or_default().split("Insufficient ").skip(1);
    let scarce = scarce.filter_map(|rest| rest.split([',', ' ']).next()).map(|name| name.trim_end_matches('.'));
    for resource in scarce.filter(|_| !fit.open.is_empty()).collect::<BTreeSet<_>>() {
        let request = |of: &Value| of["resources"]["requests"][resource].as_str().map(str::to_owned);
        // A request for the whole pod replaces those of its containers.
        let of_containers =
            || spec["containers"].as_array().into_iter().flatten().filter_map(request).collect::<Vec<_>>().join("+");
        let open = some_of(fit.open.iter().map(|node| &node.name));
        let sum = request(spec).unwrap_or_else(of_containers);
        finding.details.push(format!("request {}={sum} is more than is free on {open}", OneLine(resource)));
        finding.cause = "no_room";
    }
    finding
}

pub async fn events(cluster: &Cluster, namespace: Option<&str>, name: &str) -> anyhow::Result<Vec<Event>> {
    let mut events = Vec::new();
    let about_it = ListParams::default().fields(&format!("involvedObject.kind=Pod,involvedObject.name={name}"));
    cluster.each_in::<core::Event, Event>(namespace, about_it, |event| events.push(event)).await?;
    Ok(events)
}

async fn of_events(cluster: &Cluster, namespace: Option<&str>, name: &str) -> anyhow::Result<Explanation> {
    let events = events(cluster, namespace, name).await?;
    let found = pod::of_events(&events);
    let summary = match (events.is_empty(), &found) {
        (true, _) => format!("There is no pod {name}, and no Event about one; they last an hour. {READ_THE_LOG}"),
        (false, None) => format!("Pod {name} is gone, and its Events name no cause. {READ_THE_LOG}"),
        (false, Some(_)) => format!("Pod {name} is gone. This is from its Events."),
    };
    Ok(Explanation::of(summary, found.map(Finding::from)))
}
