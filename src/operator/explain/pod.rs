//! Explains a job from its pod, or from the Events that outlive the pod.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;

use super::explanation::{Explanation, Finding, schedulers_reasons};
use crate::cluster::pods::StoredPod;
use crate::cluster::{ApiError, Cluster, facts};
use crate::decide::Nodes;
use crate::operator::failure::{Cause, Event, mismatch};
use crate::operator::scheduling::{Obstacle, fit};
use crate::pod::{POOL_LABEL, gitlab};
use crate::policy::{ARCH_LABEL, OS_LABEL, Policy, is_account_name};
use crate::text::{OneLine, some_of};

const NO_ROOM: &str = "Lower the runner's requests, or add nodes.";

pub enum Job<'a> {
    /// With no namespace, it is looked for in all.
    Pod {
        namespace: Option<&'a str>,
        name: &'a str,
    },
    Url(&'a str),
}

/// `policy` tells what runner-gate added, where it is installed.
pub async fn of_job(cluster: &Cluster, job: Job<'_>, policy: Option<&Policy>) -> anyhow::Result<Explanation> {
    let (namespace, name) = match job {
        Job::Pod { namespace: Some(namespace), name } => (Some(namespace.to_owned()), name.to_owned()),
        Job::Pod { name, .. } => {
            ensure!(is_account_name(name), "\"{}\" is neither a pod's name nor a job's URL", OneLine(name));
            let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
            (
                find(cluster, by_name, |_| true)
                    .await
                    .context("name its namespace with -n")?
                    .map(|(namespace, _)| namespace),
                name.to_owned(),
            )
        }
        Job::Url(url) => match find(cluster, ListParams::default(), |pod| is_at(pod, url)).await? {
            Some((namespace, name)) => (Some(namespace), name),
            None => {
                let gone = "No pod is that job's: the runner deletes them. Its log names the pod; try `runner-gate \
                    explain --log FILE`, or that name.";
                return Ok(Explanation::of(gone, Vec::new()));
            }
        },
    };
    let json = match &namespace {
        Some(namespace) => match cluster.clone().pod_json(namespace.clone(), name.clone()).await {
            Err(error) if matches!(error.downcast_ref(), Some(ApiError::Refused { code: 404, .. })) => None,
            json => Some(json?),
        },
        None => None,
    };
    match json {
        Some(json) => of_pod(cluster, &json, policy).await,
        None => of_events(cluster, namespace.as_deref(), &name).await,
    }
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
    cluster.each_pod_that(params, visit, |_| {}).await?;
    Ok(found)
}

fn is_at(pod: &StoredPod<'_>, url: &str) -> bool {
    let page = url.split(['?', '#']).next().unwrap_or(url).trim_end_matches('/').trim_end_matches("/raw");
    pod.pod().annotation(gitlab::URL_ANNOTATION) == Some(page)
}

async fn of_pod(cluster: &Cluster, json: &str, policy: Option<&Policy>) -> anyhow::Result<Explanation> {
    let stored: StoredPod<'_> = serde_json::from_str(json).map_err(|_| ApiError::Undecodable)?;
    // Whoever has a red pipeline may well lack the right to list nodes.
    let nodes = facts::list::<Nodes>(cluster).await;
    let title = format!("Pod {}/{}", &*stored.metadata.namespace, &*stored.metadata.name);
    let node = format!("node {}", OneLine(&stored.spec.node_name));
    Ok(match Cause::of_pod(&stored, nodes.as_deref().unwrap_or(&Nodes::default())) {
        Some(Cause::Other) => Explanation::of(
            format!("{title} failed on {node}, and its status does not say why. Try `runner-gate explain --log FILE`."),
            Vec::new(),
        ),
        Some(cause) => Explanation::of(format!("{title} failed."), vec![Finding::of_failure(cause, &node)]),
        None if stored.spec.node_name.is_empty() => {
            let finding = unschedulable(&stored, json, nodes.as_deref().ok(), policy);
            let summary =
                if finding.is_some() { "waits for a node" } else { "has no node yet, though some are open to it" };
            Explanation::of(format!("{title} {summary}."), finding.into_iter().collect())
        }
        None if stored.status.phase == "Pending" => {
            let events = of_events(cluster, Some(&stored.metadata.namespace), &stored.metadata.name).await?.causes;
            let mut causes: Vec<Finding> = events.into_iter().filter(|each| each.cause != "unschedulable").collect();
            if let Some((helper, host)) = nodes.as_ref().ok().and_then(|nodes| mismatch(&stored, nodes))
                && causes.is_empty()
            {
                let message = format!("Its helper image is for {helper}, and {node} is {}.", OneLine(host));
                causes.push(Finding { message, ..Finding::of_failure(Cause::WrongArchitecture, &node) });
            }
            Explanation::of(format!("{title} is on {node}, which has not started it yet."), causes)
        }
        None => Explanation::fine(format!(
            "{title} is {} on {node}, as {}.",
            OneLine(&stored.status.phase),
            OneLine(stored.spec.account())
        )),
    })
}

fn unschedulable(
    stored: &StoredPod<'_>,
    json: &str,
    nodes: Option<&Nodes>,
    policy: Option<&Policy>,
) -> Option<Finding> {
    let said = stored.status.unschedulable();
    let Some(fit) = nodes.map(|nodes| fit(&stored.spec, nodes)) else { return said.map(in_the_schedulers_words) };
    let mut details = fit.lines(|obstacle| origin(obstacle, stored, policy));
    if fit.open.is_empty() {
        let remedy = "Change what rules out the nodes that it should run on: in the runner's config, or in the \
            policy if runner-gate added it. If they scale from zero, see the autoscaler.";
        return Some(Finding { details, ..Finding::new("unschedulable", "No node is open to it.", remedy) });
    }
    let scarce: BTreeSet<&str> = said?
        .split("Insufficient ")
        .skip(1)
        .filter_map(|rest| rest.split([',', ' ']).next())
        .map(|name| name.trim_end_matches('.'))
        .collect();
    if scarce.is_empty() {
        return said.map(in_the_schedulers_words);
    }
    let containers = serde_json::from_str::<core::Pod>(json)
        .ok()
        .and_then(|pod| pod.spec)
        .map(|spec| spec.containers)
        .unwrap_or_default();
    for resource in scarce {
        let requests = containers
            .iter()
            .filter_map(|each| Some(each.resources.as_ref()?.requests.as_ref()?.get(resource)?.0.as_str()));
        let (sum, open) =
            (requests.collect::<Vec<_>>().join("+"), some_of(fit.open.iter().map(|node| &*node.name).collect()));
        details.push(format!("request {}={sum} is more than is free on {open}", OneLine(resource)));
    }
    Some(Finding { details, ..Finding::new("no_room", "The nodes that are open to it lack room.", NO_ROOM) })
}

fn origin(obstacle: &Obstacle, stored: &StoredPod<'_>, policy: Option<&Policy>) -> &'static str {
    let pool_name = stored.pod().label(POOL_LABEL);
    let pool = policy.and_then(|policy| policy.pools.iter().find(|pool| Some(&*pool.name) == pool_name));
    let is_platform = |key: &str| {
        [ARCH_LABEL, OS_LABEL].contains(&key) && pool.map_or(pool_name.is_some(), |pool| pool.jobs.arch.is_some())
    };
    let is_steering = |words: &str| {
        policy
            .iter()
            .flat_map(|policy| &policy.pools)
            .flat_map(|pool| &pool.label)
            .any(|label| words.starts_with(&format!("{}!=", label.key)) && words.contains(&label.value))
    };
    let may_be_ours = match obstacle {
        Obstacle::Selector(label) => {
            is_platform(&label.key) || pool.is_some_and(|pool| pool.selectors().any(|each| each == label))
        }
        Obstacle::Affinity(unmet) => unmet.iter().any(|(key, words)| is_platform(key) || is_steering(words)),
        Obstacle::Taint(_) => return "",
    };
    if may_be_ours { " (added by runner-gate, unless the pod came with it)" } else { " (the pod's own)" }
}

fn in_the_schedulers_words(message: &str) -> Finding {
    let remedy = if message.contains("Insufficient") {
        NO_ROOM
    } else {
        "Run `runner-gate doctor`, which tries the runner's next job on today's nodes."
    };
    Finding {
        details: schedulers_reasons(message),
        ..Finding::new("unschedulable", "The scheduler found no node for it.", remedy)
    }
}

async fn of_events(cluster: &Cluster, namespace: Option<&str>, name: &str) -> anyhow::Result<Explanation> {
    let mut events = Vec::new();
    let about_it = ListParams::default().fields(&format!("involvedObject.kind=Pod,involvedObject.name={name}"));
    cluster.each_in::<core::Event, Event>(namespace, about_it, |event| events.push(event)).await?;
    let failure =
        events.iter().filter_map(|event| Some((Cause::of_event(event)?, event))).min_by_key(|(cause, _)| *cause);
    let failure = failure.map(|(cause, event)| {
        Finding::of_failure(
            cause,
            &format!("node {}", OneLine(event.source.host.as_ref().unwrap_or(&event.reporting_instance))),
        )
    });
    let was_placed = events.iter().any(|event| event.reason == "Scheduled");
    let no_node = events
        .iter()
        .filter(|event| event.reason == "FailedScheduling" && !was_placed)
        // The scheduler may answer the pod's deletion under the same reason.
        .rfind(|event| !event.message.starts_with("skip schedule deleting pod"))
        .map(|event| in_the_schedulers_words(&event.message));
    let causes: Vec<Finding> = failure.into_iter().chain(no_node).collect();
    let summary = match (events.is_empty(), causes.is_empty()) {
        (true, _) => format!(
            "There is no pod {name}, and no Event about one; they last an hour. Try `runner-gate explain --log FILE`."
        ),
        (false, true) => {
            format!("Pod {name} is gone, and its Events name no cause. Try `runner-gate explain --log FILE`.")
        }
        (false, false) => format!("Pod {name} is gone. This is from its Events."),
    };
    Ok(Explanation::of(summary, causes))
}
