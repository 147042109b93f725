//! Diagnoses a job from its pod's status, or from the Events that outlive the pod.

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;

use super::cause::{Diagnosis, Source, diagnose};
use crate::engine::decide::Nodes;
use crate::engine::decide::scheduling::Obstacle;
use crate::engine::pod::stored::StoredPod;
use crate::engine::pod::{CONFINED_LABEL, POOL_LABEL, Pod, gitlab};
use crate::engine::policy::{ARCH_LABEL, OS_LABEL, Policy};
use crate::engine::text::OneLine;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub involved_object: core::ObjectReference,
    pub source: core::EventSource,
    pub reporting_instance: String,
    pub reason: String,
    pub message: String,
    pub last_timestamp: Option<String>,
}

impl Event {
    /// `None` for our own, whose advice is no evidence, and for the scheduler's answer to a pod's deletion.
    pub fn text(&self) -> Option<String> {
        let is_noise =
            self.source.component.as_deref() == Some("runner-gate") || self.message.starts_with("skip schedule");
        (!is_noise).then(|| format!("{}: {}", self.reason, self.message))
    }
}

/// `None` if its status shows nothing wrong, or no known cause.
pub fn of_status(stored: &StoredPod<'_>, nodes: &Nodes) -> Option<Diagnosis> {
    let status = &stored.status;
    let is_notable =
        |kind: &str, state: &str| matches!((kind, state), ("DisruptionTarget", "True") | ("PodScheduled", "False"));
    let conditions = status.conditions.iter().filter(|each| is_notable(&each.kind, &each.status));
    let mut texts: Vec<String> = conditions.map(|each| format!("{}: {}", &*each.reason, &*each.message)).collect();
    texts.extend((!status.reason.is_empty()).then(|| format!("{}: {}", &*status.reason, &*status.message)));
    for container in status.containers() {
        let states = container.state.waiting.iter().chain(&container.state.terminated);
        let faults = states.filter(|state| state.is_failure());
        texts.extend(
            faults.map(|state| format!("container {}: {}: {}", &*container.name, &*state.reason, &*state.message)),
        );
    }
    if stored.spec.node_name.is_empty() {
        return diagnose(Source::Scheduler, &texts);
    }
    diagnose(Source::Start, &texts).or_else(|| diagnose(Source::Run, &texts)).or_else(|| {
        // containerd puts "exec format error" only in the container's log, but the mismatch itself is plain to see.
        let (helper, host) =
            (gitlab::helper_arch(stored.pod())?, nodes.named(&stored.spec.node_name)?.label(ARCH_LABEL)?);
        let is_stuck = stored.has_failed() || status.phase == "Pending";
        let mut found = diagnose(Source::Start, &["exec format error"])
            .filter(|_| is_stuck && !gitlab::hosts_of(&helper).contains(&host))?;
        let node = OneLine(&stored.spec.node_name);
        found.details = vec![format!("its helper image is for {helper}, and node {node} is {}", OneLine(host))];
        // An emulator may yet run it.
        Some(if stored.has_failed() { found } else { found.into_likely() })
    })
}

/// `events` are oldest first.
pub fn of_events(events: &[Event]) -> Option<Diagnosis> {
    let since_last = |reason: &str| events.iter().rposition(|event| event.reason == reason);
    let texts = |from: usize| events[from..].iter().filter_map(Event::text).collect::<Vec<_>>();
    let Some(placed) = since_last("Scheduled").or(events.iter().position(|event| event.source.host.is_some())) else {
        let answers = events.iter().rposition(|event| event.reason == "FailedScheduling" && event.text().is_some());
        let by_autoscaler = events.iter().filter(|event| event.reason != "FailedScheduling").filter_map(Event::text);
        return diagnose(
            Source::Scheduler,
            &by_autoscaler.chain(answers.and_then(|last| events[last].text())).collect::<Vec<_>>(),
        );
    };
    // Once the helper and the build container have both started, what kept them from it is past.
    let has_started = |name: &str| {
        let path = format!("spec.containers{{{name}}}");
        events.iter().any(|event| event.reason == "Started" && event.involved_object.field_path.as_ref() == Some(&path))
    };
    diagnose(
        if has_started("build") && has_started(gitlab::HELPER) { Source::Run } else { Source::Start },
        &texts(placed),
    )
}

/// Whether the policy adds this part of a job's placement. The job may have come with it too.
pub fn is_by_policy(obstacle: &Obstacle, pod: Pod<'_>, policy: Option<&Policy>) -> bool {
    let pools = || policy.into_iter().flat_map(|policy| &policy.pools);
    let named_by = |key: &str| pools().find(|pool| pod.label(key) == Some(&pool.name));
    let pool = named_by(POOL_LABEL);
    let sets_arch = pool.map_or(pod.label(POOL_LABEL).is_some(), |pool| pool.jobs.arch.is_some());
    let is_platform = |key: &str| sets_arch && [ARCH_LABEL, OS_LABEL].contains(&key);
    let is_steering = |words: &str| {
        pools()
            .flat_map(|pool| &pool.label)
            .any(|label| words.starts_with(&format!("{}!=", label.key)) && words.contains(&label.value))
    };
    match obstacle {
        Obstacle::Selector(label) => {
            let confined_to = named_by(CONFINED_LABEL).and_then(|pool| pool.label.as_ref());
            is_platform(&label.key)
                || confined_to == Some(label)
                || pool.is_some_and(|pool| pool.selectors().any(|it| it == label))
        }
        Obstacle::Affinity(unmet) => unmet.iter().any(|(key, words)| is_platform(key) || is_steering(words)),
        Obstacle::Taint(_) => false,
    }
}
