//! Groups recently failed job pods by node, and names the causes that GitLab's job log hides.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;
use serde::Deserialize;

use super::item::{Item, advice, fail, or_ok};
use crate::cluster::Cluster;
use crate::cluster::pods::StoredPod;
use crate::decide::Nodes;
use crate::pod::gitlab;
use crate::policy::ARCH_LABEL;
use crate::rules::{Rules, Subject, gitlab_markers};
use crate::text::{OneLine, count, some_of};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    CannotUnpack,
    WrongArchitecture,
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    involved_object: core::ObjectReference,
    source: core::EventSource,
    reporting_instance: String,
    message: String,
    last_timestamp: Option<String>,
}

pub async fn by_node(
    cluster: &Cluster,
    rules: Option<&Rules>,
    nodes: &Nodes,
    since: Duration,
    progress: impl FnMut(usize),
) -> anyhow::Result<Vec<Item>> {
    let is_recent = |time: &str| {
        !humantime::parse_rfc3339(time)
            .is_ok_and(|time| SystemTime::now().duration_since(time).is_ok_and(|age| age > since))
    };
    let mut failed: BTreeMap<(String, Cause), BTreeSet<String>> = BTreeMap::new();
    let mut note = |node: &str, cause: Cause, namespace: &str, name: &str| {
        failed.entry((OneLine(node).to_string(), cause)).or_default().insert(format!(
            "{}/{}",
            OneLine(namespace),
            OneLine(name)
        ));
    };

    let markers = gitlab_markers();
    let visit = |stored: &StoredPod<'_>| {
        let (metadata, node) = (&stored.metadata, &*stored.spec.node_name);
        let subject = Subject::stored(&metadata.namespace, stored.pod());
        let is_job = markers.holds(&subject)
            || rules.iter().flat_map(|rules| rules.pools()).any(|(_, pool)| pool.roles.job.holds(&subject));
        if let Some(cause) =
            cause_of(stored, nodes).filter(|_| is_job && !node.is_empty() && is_recent(&metadata.creation_timestamp))
        {
            note(node, cause, &metadata.namespace, &metadata.name);
        }
    };
    cluster.each_pod(visit, progress).await?;
    // The runner deletes a failed job's pod at once. Its Events stay for an hour.
    let visit = |event: Event| {
        let (namespace, name) =
            (event.involved_object.namespace.unwrap_or_default(), event.involved_object.name.unwrap_or_default());
        let is_relevant = gitlab::project_in(&name).is_some() && is_recent(&event.last_timestamp.unwrap_or_default());
        if let Some(cause) = named_in(&event.message).filter(|_| is_relevant) {
            note(&event.source.host.unwrap_or(event.reporting_instance), cause, &namespace, &name);
        }
    };
    cluster.each::<core::Event, _>(ListParams::default().fields("type=Warning,involvedObject.kind=Pod"), visit).await?;

    let items = failed.iter().map(|((node, cause), pods)| {
        let (lead, names) = (format!("{} failed on node {node}", count(pods.len(), "job")), some_of(pods.iter().map(String::as_str).collect()));
        match cause {
            Cause::CannotUnpack => fail(
                format!("{lead}, which cannot unpack images (fork/exec /usr/bin/unpigz: no such file or directory): {names}"),
                "Install pigz on the node, or keep jobs off it with jobs.nodeSelector.",
            ),
            Cause::WrongArchitecture => fail(
                format!("{lead} with an image, usually the helper, of another architecture (exec format error): {names}"),
                "Set jobs.arch so that jobs follow their helper, or set the runner's helper_image to this node's architecture.",
            ),
            Cause::Other => advice(format!("{lead} for other reasons: {names}"), "See `kubectl describe pod`. Many on one node point to the node."),
        }
    });
    Ok(or_ok(items.collect(), format!("none within {}", humantime::format_duration(since))))
}

/// `None` if the pod has not failed.
fn cause_of(stored: &StoredPod<'_>, nodes: &Nodes) -> Option<Cause> {
    let status = &stored.status;
    let states =
        status.init_container_statuses.iter().chain(&*status.container_statuses).map(|container| &container.state);
    let explanations = states.flat_map(|state| state.waiting.iter().chain(&state.terminated));
    if let Some(cause) =
        explanations.clone().map(|each| &each.message).chain([&status.message]).find_map(|message| named_in(message))
    {
        return Some(cause);
    }
    let is_failure = |reason: &str| reason.contains("Err") || reason.ends_with("BackOff");
    let has_failed = status.phase == "Failed"
        || explanations.into_iter().any(|each| each.exit_code != 0 || is_failure(&each.reason));
    // containerd puts "exec format error" only in the container's log, but the mismatch itself is plain to see.
    let node_arch = nodes.named(&stored.spec.node_name).and_then(|node| node.label(ARCH_LABEL));
    let is_mismatch = gitlab::helper_arch(stored.pod()).zip(node_arch).is_some_and(|(helper, node)| helper != node);
    has_failed.then_some(if is_mismatch { Cause::WrongArchitecture } else { Cause::Other })
}

fn named_in(message: &str) -> Option<Cause> {
    let signs = [("unpigz", Cause::CannotUnpack), ("exec format error", Cause::WrongArchitecture)];
    signs.into_iter().find(|(sign, _)| message.contains(sign)).map(|(_, cause)| cause)
}
