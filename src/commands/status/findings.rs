//! What `status` found.

use serde::Serialize;

use crate::engine::policy::Mode;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub pools: Vec<PoolRow>,
    pub waiting: Vec<Queue>,
    pub leftovers: Vec<Job>,
    /// One `kubectl delete` for each namespace that has leftovers.
    pub delete_commands: Vec<String>,
    pub undecided: Vec<Undecided>,
    pub failures: Vec<Failures>,
    pub managers_not_ready: Vec<String>,
    pub suspension: Option<String>,
    /// What could not be read, and so was not looked at.
    pub gaps: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolRow {
    /// `None` for the jobs of runners that the policy does not list.
    pub name: Option<String>,
    pub mode: Option<Mode>,
    /// `None` for a pool that reserves no nodes.
    pub room: Option<Room>,
    pub running: usize,
    pub waiting: usize,
    pub oldest_wait_seconds: Option<u64>,
}

/// A cordoned node has nothing free.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Room {
    pub nodes: usize,
    pub cpu: f64,
    pub free_cpu: f64,
    pub memory_bytes: f64,
    pub free_memory_bytes: f64,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub namespace: String,
    pub pod: String,
    pub node: Option<String>,
    pub project: Option<String>,
    pub age_seconds: u64,
    pub url: Option<String>,
}

/// The jobs of one pool that wait for the same reason, oldest first.
#[derive(Serialize)]
pub struct Queue {
    pub pool: Option<String>,
    /// `None` while nothing is known to be wrong.
    pub cause: Option<&'static str>,
    pub message: String,
    pub remedy: Option<String>,
    pub jobs: Vec<Job>,
}

/// Jobs that may be leftovers.
#[derive(Serialize)]
pub struct Undecided {
    pub reason: &'static str,
    pub jobs: Vec<Job>,
}

#[derive(Serialize)]
pub struct Failures {
    /// `None` where the pod does not say why.
    pub cause: Option<&'static str>,
    pub message: String,
    pub remedy: String,
    pub jobs: Vec<Job>,
}

impl Job {
    /// A pod that starts within this is not worth a finding.
    pub const PATIENCE_SECONDS: u64 = 60;

    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.pod)
    }
}

impl Status {
    /// Past failures are none: they would outlast their cure.
    pub fn has_findings(&self) -> bool {
        let is_stuck = |queue: &Queue| queue.cause.is_some() || queue.jobs[0].age_seconds >= Job::PATIENCE_SECONDS;
        self.waiting.iter().any(is_stuck)
            || !self.leftovers.is_empty()
            || !self.managers_not_ready.is_empty()
            || self.suspension.is_some()
    }
}
