//! The requests that would create the cluster's pods again.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::core::v1 as core;
use serde_json::Value;
use serde_json::value::RawValue;

use super::evidence::Case;
use super::tally::PoolTally;
use crate::cluster::Cluster;
use crate::commands::shared::request::{likely_creator, possible_runners};
use crate::engine::decide::Snapshot;
use crate::engine::decide::stored::{self, Violation};
use crate::engine::pod::stored::StoredPod;
use crate::engine::pod::{POOL_LABEL, gitlab};
use crate::engine::policy::Policy;
use crate::engine::rules::Action;
use crate::engine::text::json::items;
use crate::server::ledger::{self, JOBS};

/// One case for each set of like pods. Strays and uninjected jobs are added to the `tallies`.
pub async fn cases(cluster: &Cluster, snapshot: &Snapshot, tallies: &mut [PoolTally]) -> anyhow::Result<Vec<Case>> {
    let mut cases = BTreeMap::<_, Case>::new();
    let visit = |json: Box<RawValue>| {
        let Ok(pod) = serde_json::from_str::<StoredPod<'_>>(json.get()) else { return };
        count_violations(snapshot, &pod, tallies);
        let Some(case) = of_pod(&snapshot.rules.policy, &pod, &json) else { return };
        let labels = case.pod.as_ref().filter(|_| !case.is_job).map(|pod| pod["metadata"]["labels"].to_string());
        let time = case.time;
        let known = cases.entry((case.namespace.clone(), case.workload.clone(), case.spec(), labels)).or_insert(case);
        known.time = known.time.max(time);
        known.is_running |= !pod.has_ended();
    };
    cluster.each::<core::Pod, _>(visit).await?;
    Ok(cases.into_values().collect())
}

/// The ledger knows who creates such a pod, which the pod itself does not say.
pub fn without_recorded(pods: &[Case], recorded: &[Case]) -> Vec<Case> {
    let known: HashSet<_> =
        recorded.iter().flat_map(|case| case.names().map(|it| (&case.namespace, it, case.spec()))).collect();
    let is_known = |case: &Case| {
        let any_name = format!("{} *", case.workload.split(' ').next().unwrap_or_default());
        [&case.workload, &any_name].iter().any(|name| known.contains(&(&case.namespace, *name, case.spec())))
    };
    pods.iter().filter(|case| !case.requester.is_empty() || !is_known(case)).cloned().collect()
}

fn count_violations(snapshot: &Snapshot, pod: &StoredPod<'_>, tallies: &mut [PoolTally]) {
    let namespace = &*pod.metadata.namespace;
    for (violation, pool) in stored::violations(snapshot, namespace, pod.pod()).into_iter().filter(|_| !pod.has_ended())
    {
        let tally = &mut tallies[pool.index];
        match violation {
            Violation::Stray => {
                tally.strays.push(format!("{namespace}/{} on {}", &*pod.metadata.name, &*pod.spec.node_name))
            }
            Violation::Uninjected if Action::Inject.is_taken_in(pool.mode) => tally.uninjected_jobs += 1,
            _ => {}
        }
    }
}

fn of_pod(policy: &Policy, stored: &StoredPod<'_>, json: &RawValue) -> Option<Case> {
    let pod = stored.pod();
    let namespace = &*stored.metadata.namespace;
    let runners = possible_runners(policy, namespace, pod);
    let is_job = gitlab::project(pod).is_some();
    // The ledger has an injected job as it was sent, and knows its runner.
    if is_job && pod.label(POOL_LABEL).is_some() {
        return None;
    }
    let mut sent: Value = serde_json::from_str(json.get()).ok()?;
    // Only a node's name that the pod's creator wrote has a field manager.
    if !items(&sent["metadata"]["managedFields"]).any(|entry| entry["fieldsV1"]["f:spec"]["f:nodeName"].is_object()) {
        sent["spec"]["nodeName"] = Value::Null;
    }
    let (kind, name) = ledger::workload(pod);
    let workload = if is_job { JOBS.into() } else { format!("{kind} {name}") };
    let case = Case::of(namespace, &likely_creator(policy, namespace, pod, &mut Vec::new()), workload, &sent)?;
    let other_requesters = if runners.first() == Some(&case.requester) { runners[1..].to_vec() } else { Vec::new() };
    Some(Case { time: stored.created(), is_job, other_requesters, ..case })
}
