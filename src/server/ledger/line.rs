//! One kind of request in the ledger, and how often it came. Times are seconds since 1970.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::sample::{JOBS, Sample};

/// Workloads that last, and that `report` must tell apart to see which of them was edited.
const LASTING: [&str; 6] = ["Deployment", "StatefulSet", "DaemonSet", "CronJob", "ReplicaSet", "ReplicationController"];
const MAX_NAMES: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    pub pool: String,
    pub action: String,
    pub reason: String,
    pub namespace: String,
    pub requester: String,
    /// A kind and a name. Of several, the latest.
    pub workload: String,
    /// The other workloads with such pods. The name `*` stands for those that there was no room for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub also: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub project: String,
    /// In place of `project`, for jobs that differ in nothing else. The empty id is for projects that were not kept.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub projects: BTreeMap<String, Tally>,
    pub seen: Tally,
    /// The latest pod, with the labels that all had. `None` if it was too large to keep.
    pub sample: Option<Sample>,
    #[serde(default, skip_serializing_if = "Operation::is_creation")]
    pub operation: Operation,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    #[default]
    Create,
    /// An update, with the pod as it was before.
    Update(Sample),
    /// A binding, with the node's name.
    Bind(String),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub count: u64,
    pub first: u64,
    pub last: u64,
}

/// Each has room of its own, so that a flood of one pushes out no other.
#[derive(Clone, Copy, PartialEq, Eq, strum::VariantArray)]
pub enum Section {
    Findings,
    Jobs,
    Excepted,
}

impl Section {
    pub fn of(action: &str) -> Self {
        match action {
            "inject" => Self::Jobs,
            "except" => Self::Excepted,
            _ => Self::Findings,
        }
    }

    pub(super) fn max_bytes(self) -> usize {
        match self {
            Self::Findings => 384 << 10,
            Self::Jobs => 192 << 10,
            Self::Excepted => 64 << 10,
        }
    }
}

impl Line {
    pub fn is_of_jobs(&self) -> bool {
        self.kind() == JOBS
    }

    pub(super) fn is_lasting(kind: &str) -> bool {
        LASTING.contains(&kind)
    }

    fn kind(&self) -> &str {
        self.workload.split(' ').next().unwrap_or_default()
    }

    /// The request that it stands for. A request has a line in each pool that it concerns.
    pub fn request(&self) -> String {
        let sample = self.sample.as_ref().map(|sample| (sample.placement(), &sample.groups));
        let workload = if Self::is_lasting(self.kind()) { &self.workload } else { self.kind() };
        json!([self.namespace, self.requester, workload, sample, self.operation.key()]).to_string()
    }

    /// `labels` are the keys of those that the policy goes by.
    pub(super) fn key(&self, labels: &BTreeSet<&str>) -> String {
        let mut own = self.sample.as_ref().map(Sample::labels).unwrap_or_default();
        own.retain(|key, _| labels.contains(key.as_str()));
        json!([self.request(), self.pool, self.action, self.reason, own]).to_string()
    }

    pub fn by_project(&self) -> BTreeMap<String, Tally> {
        if self.projects.is_empty() {
            BTreeMap::from([(self.project.clone(), self.seen)])
        } else {
            self.projects.clone()
        }
    }

    /// Takes in an earlier line with the same key.
    pub(super) fn absorb(&mut self, mut earlier: Self) {
        if self.project != earlier.project || !self.projects.is_empty() || !earlier.projects.is_empty() {
            let mut projects = std::mem::take(&mut earlier.projects);
            if projects.is_empty() {
                projects.insert(earlier.project, earlier.seen);
            }
            self.by_project().into_iter().for_each(|(id, seen)| projects.entry(id).or_default().add(seen));
            self.projects = projects;
            self.project.clear();
        }
        self.seen.add(earlier.seen);
        earlier.also.into_iter().chain([earlier.workload]).for_each(|workload| self.add_workload(workload));
        self.sample = self.sample.take().zip(earlier.sample).map(|(own, earlier)| own.with_labels_shared_by(&earlier));
    }

    pub(super) fn add_workload(&mut self, workload: String) {
        if workload != self.workload && !self.is_of_jobs() && !self.also.contains(&workload) {
            self.also.insert(if self.also.len() < MAX_NAMES { workload } else { format!("{} *", self.kind()) });
        }
    }

    /// Forgets which projects these were.
    pub(super) fn fold_projects(&mut self, last_seen_before: u64) {
        let old = self.projects.extract_if(.., |_, seen| seen.last < last_seen_before);
        let old: Vec<Tally> = old.map(|(_, seen)| seen).collect();
        old.into_iter().for_each(|seen| self.projects.entry(String::new()).or_default().add(seen));
    }

    pub(super) fn bytes(&self) -> usize {
        serde_json::to_vec(self).map_or(0, |json| json.len() + 1)
    }
}

impl Operation {
    fn is_creation(&self) -> bool {
        matches!(self, Self::Create)
    }

    fn key(&self) -> &str {
        match self {
            Self::Create => "",
            Self::Update(old) => old.placement(),
            Self::Bind(node) => node,
        }
    }
}

impl Tally {
    pub fn once(now: u64) -> Self {
        Self { count: 1, first: now, last: now }
    }

    pub fn add(&mut self, other: Self) {
        let first = [*self, other].iter().filter(|each| each.count > 0).map(|each| each.first).min().unwrap_or(0);
        *self = Self { count: self.count.saturating_add(other.count), first, last: self.last.max(other.last) };
    }
}
