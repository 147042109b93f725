//! The pods to judge: those in the ledger, and those that the cluster's workloads and runners would make.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use kube::Resource;
use kube::api::ListParams;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cluster::Cluster;
use crate::cluster::pods::StoredPod;
use crate::ledger::{self, JOBS, Line, Sample, Tally};
use crate::pod::{List, Metadata, Object, Pod, Text, views};
use crate::rules::users;
use crate::runner::Manager;

/// Some pods that are alike.
#[derive(Default)]
pub struct Case {
    pub namespace: String,
    pub requester: String,
    pub groups: Vec<String>,
    pub workload: String,
    pub project: String,
    pub seen: Tally,
    /// `None` if it is too large to judge.
    pub pod: Option<Value>,
    /// The pools that had something against it when it was recorded.
    pub objecting: Vec<String>,
    pub was_rejected: bool,
    /// When a live workload was last edited.
    pub edited: u64,
}

views! {
    struct History<'a> {
        metadata: Edits<'a>,
        status: Progress<'a>,
    }

    struct Edits<'a> {
        managed_fields: List<Edit<'a>>,
    }

    struct Edit<'a> {
        time: Text<'a>,
        subresource: Text<'a>,
    }

    struct Progress<'a> {
        start_time: Text<'a>,
    }
}

pub fn recorded(lines: &[Line], from: u64) -> Vec<Case> {
    let mut by_pods = BTreeMap::<_, Vec<&Line>>::new();
    lines.iter().filter(|line| line.seen.last >= from).for_each(|line| {
        by_pods.entry((line.pods(), line.sample.as_ref().map(Sample::placement))).or_default().push(line)
    });
    let case = |lines: Vec<&Line>| {
        let latest = lines.iter().max_by_key(|line| line.seen.last)?;
        // One pod has a line in each pool that it concerns, and a job may be both injected and steered.
        let mut tallies = BTreeMap::<_, Tally>::new();
        lines.iter().for_each(|line| tallies.entry((&line.pool, line.action == "inject")).or_default().add(line.seen));
        let seen = tallies.into_values().max_by_key(|tally| tally.count)?;
        Some(Case {
            namespace: latest.namespace.clone(),
            requester: latest.requester.clone(),
            groups: latest.sample.iter().flat_map(|sample| sample.groups.clone()).collect(),
            workload: latest.workload.clone(),
            project: latest.project.clone(),
            seen: Tally { last: latest.seen.last, ..seen },
            pod: latest.sample.as_ref().map(Sample::pod),
            objecting: lines.iter().filter(|line| line.action != "inject").map(|line| line.pool.clone()).collect(),
            was_rejected: lines.iter().any(|line| line.action == "reject"),
            edited: 0,
        })
    };
    by_pods.into_values().filter_map(case).collect()
}

pub async fn workloads(cluster: &Cluster) -> anyhow::Result<Vec<Case>> {
    let mut cases = Vec::new();
    add_workloads::<Deployment>(cluster, &mut cases).await?;
    add_workloads::<StatefulSet>(cluster, &mut cases).await?;
    add_workloads::<DaemonSet>(cluster, &mut cases).await?;
    add_workloads::<CronJob>(cluster, &mut cases).await?;
    add_workloads::<Job>(cluster, &mut cases).await?;
    Ok(cases)
}

async fn add_workloads<K: Resource<DynamicType = ()>>(cluster: &Cluster, cases: &mut Vec<Case>) -> anyhow::Result<()> {
    let visit = |json: Box<RawValue>| cases.extend(of_workload(&K::kind(&()), json.get()));
    cluster.each::<K, _>(ListParams::default(), visit).await
}

fn of_workload(kind: &str, json: &str) -> Option<Case> {
    let (object, history) =
        (serde_json::from_str::<Object<'_>>(json).ok()?, serde_json::from_str::<History<'_>>(json).ok()?);
    let Metadata { namespace, name, .. } = object.metadata.as_ref().filter(|_| history.status.start_time.is_empty())?;
    let edits = history.metadata.managed_fields.iter().filter(|edit| edit.subresource.is_empty());
    let times = edits.filter_map(|edit| Some(edit.time.parse::<jiff::Timestamp>().ok()?.as_second().unsigned_abs()));
    let case = Case::of(namespace, users::controller_of(kind)?, format!("{kind} {}", &**name), object.template()?);
    Some(Case { edited: times.max().unwrap_or(0), ..case })
}

/// What would take the place of a running pod.
pub fn successor(stored: &StoredPod<'_>) -> Case {
    let (kind, name) = ledger::workload(stored.pod());
    let creator = users::evident_creator(stored.pod()).unwrap_or_default();
    let mut case = Case::of(&stored.metadata.namespace, creator, format!("{kind} {name}"), stored.pod());
    case.pod.iter_mut().for_each(|pod| pod["spec"]["nodeName"] = Value::Null);
    case
}

pub fn next_jobs(manager: &Manager) -> impl Iterator<Item = Case> {
    manager.executors.iter().map(|executor| Case {
        namespace: manager.next_job_namespace(executor).into(),
        requester: manager.user(),
        groups: users::implied_groups(&manager.user()),
        workload: JOBS.into(),
        pod: Some(executor.job()),
        ..Case::default()
    })
}

impl Case {
    fn of(namespace: &str, requester: &str, workload: String, pod: Pod<'_>) -> Self {
        Self {
            namespace: namespace.into(),
            requester: requester.into(),
            groups: users::implied_groups(requester),
            workload,
            pod: Some(ledger::outline(pod)),
            ..Self::default()
        }
    }

    pub fn is_job(&self) -> bool {
        self.workload.starts_with(JOBS)
    }
}
