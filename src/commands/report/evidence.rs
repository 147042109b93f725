//! The requests to judge: those in the ledger, and those that the cluster's pods, workloads and runners would make.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::ReplicationController;
use kube::Resource;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{Cluster, facts};
use crate::commands::shared::request::likely_creator;
use crate::engine::admission::BuiltIn;
use crate::engine::pod::{Object, gitlab, outline};
use crate::engine::policy::Policy;
use crate::engine::rules::users;
use crate::engine::text::json::{items, text};
use crate::gitlab::runner::{Manager, next_jobs};
use crate::server::ledger::{self, JOBS, Line, Operation, Sample, Tally};

/// Some requests that are alike.
#[derive(Default)]
pub struct Case {
    pub namespace: String,
    /// Who sent the request. Empty for a running pod whose creator is not known.
    pub requester: String,
    pub groups: Vec<String>,
    pub workload: String,
    pub project: String,
    pub is_job: bool,
    pub seen: Tally,
    pub operation: Operation,
    /// `None` if it is too large to judge.
    pub pod: Option<Value>,
    /// The pools that had something against it when it was recorded.
    pub objecting: Vec<String>,
    pub was_rejected: bool,
    /// When a workload was last edited, or when the newest such pod was created.
    pub time: u64,
    /// The starts of the names of the claims that a StatefulSet makes.
    pub claim_prefixes: Vec<String>,
    /// It needs a device, or another pod beside it, and we do not work out where those are.
    pub has_other_needs: bool,
}

pub fn recorded(lines: &[Line], from: u64) -> Vec<Case> {
    let mut by_request = BTreeMap::<_, Vec<&Line>>::new();
    for line in lines.iter().filter(|line| line.seen.last >= from) {
        let labels = line.sample.as_ref().map(|sample| sample.pod()["metadata"]["labels"].to_string());
        by_request.entry((line.request(), labels)).or_default().push(line);
    }
    let case = |lines: Vec<&Line>| {
        let most_seen = lines.iter().max_by_key(|line| line.seen.count)?;
        Some(Case {
            namespace: most_seen.namespace.clone(),
            requester: most_seen.requester.clone(),
            groups: most_seen.sample.iter().flat_map(|sample| sample.groups.clone()).collect(),
            // The ledger keeps a runner's name, which changes with each of its manager's pods.
            workload: if most_seen.workload.starts_with(JOBS) { JOBS.into() } else { most_seen.workload.clone() },
            project: most_seen.project.clone(),
            is_job: most_seen.workload.starts_with(JOBS),
            seen: Tally { last: lines.iter().map(|line| line.seen.last).max()?, ..most_seen.seen },
            operation: most_seen.operation.clone(),
            pod: most_seen.sample.as_ref().map(Sample::pod),
            objecting: lines.iter().filter(|line| line.action != "inject").map(|line| line.pool.clone()).collect(),
            was_rejected: lines.iter().any(|line| line.action == "reject"),
            ..Case::default()
        })
    };
    by_request.into_values().filter_map(case).collect()
}

/// The next pod of every workload, and the next job of every runner.
pub async fn templates(cluster: &Cluster, managers: &[Manager]) -> anyhow::Result<Vec<Case>> {
    let mut cases = Vec::new();
    let built_in = facts::built_in(cluster).await?;
    add_workloads::<Deployment>(cluster, &built_in, &mut cases).await?;
    add_workloads::<ReplicaSet>(cluster, &built_in, &mut cases).await?;
    add_workloads::<ReplicationController>(cluster, &built_in, &mut cases).await?;
    add_workloads::<StatefulSet>(cluster, &built_in, &mut cases).await?;
    add_workloads::<DaemonSet>(cluster, &built_in, &mut cases).await?;
    add_workloads::<CronJob>(cluster, &built_in, &mut cases).await?;
    add_workloads::<Job>(cluster, &built_in, &mut cases).await?;
    for job in next_jobs(managers, &built_in) {
        let case = Case::of(job.namespace, &job.user, JOBS.into(), job.pod.json());
        cases.extend(case.map(|case| Case { is_job: true, ..case }));
    }
    Ok(cases)
}

async fn add_workloads<K: Resource<DynamicType = ()>>(
    cluster: &Cluster,
    built_in: &BuiltIn,
    cases: &mut Vec<Case>,
) -> anyhow::Result<()> {
    let visit = |workload: Value| cases.extend(of_workload(&K::kind(&()), &workload, built_in));
    cluster.each::<K, _>(visit).await
}

fn of_workload(kind: &str, workload: &Value, built_in: &BuiltIn) -> Option<Case> {
    let (metadata, spec) = (&workload["metadata"], &workload["spec"]);
    // A Deployment or a CronJob speaks for what it owns.
    let is_derived =
        items(&metadata["ownerReferences"]).any(|owner| users::controller_of(text(&owner["kind"])).is_some());
    let has_ended =
        items(&workload["status"]["conditions"]).any(|it| ["Complete", "Failed"].contains(&text(&it["type"])));
    let mut template = spec
        .pointer("/jobTemplate/spec/template")
        .or(spec.get("template"))
        .filter(|_| !is_derived && !has_ended)?
        .clone();
    built_in.apply(text(&metadata["namespace"]), &mut template);
    let name = text(&metadata["name"]);
    let case =
        Case::of(text(&metadata["namespace"]), users::controller_of(kind)?, format!("{kind} {name}"), &template)?;
    let edits = items(&metadata["managedFields"]).filter(|edit| edit["subresource"].is_null());
    Some(Case {
        time: edits.map(|edit| seconds(&edit["time"])).max().unwrap_or(0),
        claim_prefixes: items(&spec["volumeClaimTemplates"])
            .map(|it| format!("{}-{name}-", text(&it["metadata"]["name"])))
            .collect(),
        ..case
    })
}

/// The request that would create a stored pod again.
pub fn of_pod(policy: &Policy, mut stored: Value) -> Option<Case> {
    // Only a node's name that the pod's creator wrote has a field manager.
    let names_node =
        items(&stored["metadata"]["managedFields"]).any(|entry| entry["fieldsV1"]["f:spec"]["f:nodeName"].is_object());
    if !names_node {
        stored["spec"]["nodeName"] = Value::Null;
    }
    let object = Object::deserialize(&stored).ok()?;
    let (pod, namespace) = (object.pod()?, text(&stored["metadata"]["namespace"]));
    let ((kind, name), is_job) = (ledger::workload(pod), gitlab::project(pod).is_some());
    let workload = if is_job { JOBS.into() } else { format!("{kind} {name}") };
    let case = Case::of(namespace, &likely_creator(policy, namespace, pod, &mut Vec::new()), workload, &stored)?;
    Some(Case { time: seconds(&stored["metadata"]["creationTimestamp"]), is_job, ..case })
}

impl Case {
    fn of(namespace: &str, requester: &str, workload: String, pod: &Value) -> Option<Self> {
        let requests =
            items(&pod["spec"]["containers"]).filter_map(|it| it["resources"]["limits"].as_object()).flatten();
        let beside = &pod["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        Some(Self {
            namespace: namespace.into(),
            requester: requester.into(),
            groups: users::implied_groups(requester),
            workload,
            pod: Some(outline(Object::deserialize(pod).ok()?.pod()?)),
            has_other_needs: beside.is_array() || requests.into_iter().any(|(resource, _)| resource.contains('/')),
            ..Self::default()
        })
    }
}

fn seconds(time: &Value) -> u64 {
    text(time).parse::<jiff::Timestamp>().map_or(0, |time| time.as_second().unsigned_abs())
}
