//! A request to judge, and those that the cluster's workloads and runners would make next.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::ReplicationController;
use kube::Resource;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{Cluster, facts};
use crate::engine::admission::BuiltIn;
use crate::engine::pod::{Object, outline, stored};
use crate::engine::policy::Pattern;
use crate::engine::rules::users;
use crate::engine::text::json::{items, text};
use crate::gitlab::runner::{Manager, next_jobs};
use crate::server::ledger::{JOBS, Operation, Tally};

/// Some requests that are alike.
#[derive(Clone, Default)]
pub struct Case {
    pub namespace: String,
    /// Who sent the request. Empty for a running pod whose creator is not known.
    pub requester: String,
    /// Who else may have sent a running job.
    pub other_requesters: Vec<String>,
    pub groups: Vec<String>,
    pub workload: String,
    /// Other workloads whose pods were the same.
    pub alike: BTreeSet<String>,
    /// The projects whose jobs these were. No policy at hand tells them apart.
    pub projects: Vec<(String, Tally)>,
    /// The ledger had no room for their ids.
    pub is_project_forgotten: bool,
    pub is_running: bool,
    pub is_job: bool,
    pub seen: Tally,
    pub operation: Operation,
    /// `None` if it is too large to judge.
    pub pod: Option<Value>,
    /// The pools that had something against it when it was recorded.
    pub objecting: Vec<String>,
    pub was_rejected: bool,
    /// It was steered or warned of, so it aimed at no pool.
    pub was_only_tolerant: bool,
    /// When a workload was last edited, or when the newest such pod was created.
    pub time: u64,
    /// The starts of the names of the claims that a StatefulSet makes.
    pub claim_prefixes: Vec<String>,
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
        time: edits.filter_map(|edit| stored::seconds(text(&edit["time"]))).max().unwrap_or(0),
        claim_prefixes: items(&spec["volumeClaimTemplates"])
            .map(|it| format!("{}-{name}-", text(&it["metadata"]["name"])))
            .collect(),
        ..case
    })
}

impl Case {
    pub fn of(namespace: &str, requester: &str, workload: String, pod: &Value) -> Option<Self> {
        let pod = Some(outline(Object::deserialize(pod).ok()?.pod()?));
        Some(Self { namespace: namespace.into(), workload, pod, ..Self::default() }.sent_by(requester))
    }

    pub fn sent_by(self, requester: &str) -> Self {
        Self { requester: requester.into(), groups: users::implied_groups(requester), ..self }
    }

    pub fn spec(&self) -> Option<String> {
        Some(self.pod.as_ref()?["spec"].to_string())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.alike.iter().chain([&self.workload])
    }

    /// Each of its workloads matches one of the patterns.
    pub fn is_named_by(&self, patterns: &[Pattern]) -> bool {
        self.names().all(|name| Pattern::any_matches(patterns, &format!("{}/{name}", self.namespace)))
    }
}
