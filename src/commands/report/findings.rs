//! What `report` found. Times are RFC 3339, in UTC.

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::engine::policy::Mode;
use crate::server::ledger::Tally;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// What a draft changes. `None` with no draft.
    pub changes: Option<Vec<Change>>,
    pub watched: Watched,
    /// `None` if nothing was watched in the period.
    pub watched_since: Option<String>,
    pub blind: Vec<[String; 2]>,
    /// The reasons that hold against every pool.
    pub doubts: Vec<String>,
    pub pools: Vec<PoolReport>,
    pub unlisted_runners: Vec<String>,
    /// The `reason` of each exception that no pod needed.
    pub unused_exceptions: Vec<String>,
    /// The workloads that `--ignore` left out.
    pub ignored: Vec<String>,
    pub unknowns: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Watched {
    pub percent: f64,
    pub period_seconds: u64,
}

#[derive(Serialize)]
pub struct Change {
    pub change: ChangeKind,
    pub namespace: String,
    pub workload: String,
    pub requester: String,
    #[serde(flatten)]
    pub seen: Seen,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Rejected,
    Stranded,
    Account,
    Confined,
    Steered,
    Moved,
    Admitted,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolReport {
    pub name: String,
    pub mode: Mode,
    pub verdict: Safety,
    pub next_step: String,
    /// How long until enough has been seen, where waiting is all that it takes.
    pub wait_seconds: Option<u64>,
    pub reasons: Vec<String>,
    pub workloads: Vec<Offender>,
    pub injections: Vec<Injection>,
    pub projects: Vec<Project>,
    pub strays: Vec<String>,
    pub uninjected_jobs: usize,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Safety {
    Safe,
    NotSafe,
    TooLittleSeen,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::AsRefStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Impact {
    Rejected,
    /// The pod has a node today, and would have none.
    Stranded,
    /// A confined job that can run elsewhere today, and would wait when its pool is full.
    Waits,
    Steered,
}

/// Why finding no harm would prove nothing.
#[derive(Clone)]
pub(super) struct Doubt {
    pub why: String,
    pub remedy: Remedy,
    /// It is about what a policy does, and so no doubt about an edit if the running policy does the same.
    pub is_about_today: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Remedy {
    WaitSeconds(u64),
    Step(&'static str),
}

impl Doubt {
    pub fn waiting(why: impl Into<String>, seconds: u64) -> Self {
        Self { why: why.into(), remedy: Remedy::WaitSeconds(seconds), is_about_today: false }
    }

    pub fn needing(why: impl Into<String>, step: &'static str) -> Self {
        Self { why: why.into(), remedy: Remedy::Step(step), is_about_today: false }
    }

    pub fn about_today(self) -> Self {
        Self { is_about_today: true, ..self }
    }
}

impl Impact {
    pub fn is_harm(self) -> bool {
        self <= Self::Stranded
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offender {
    pub fate: Impact,
    /// The running policy does this already, so it is no finding.
    pub is_already_so: bool,
    /// It has no pod and no template in the cluster now.
    pub is_gone: bool,
    /// Other workloads whose pods were the same.
    pub alike: Vec<String>,
    pub namespace: String,
    pub workload: String,
    pub requester: String,
    #[serde(flatten)]
    pub seen: Seen,
    pub message: String,
    pub exception: Option<String>,
}

/// What some of a runner's jobs get.
#[derive(Serialize)]
pub struct Injection {
    pub runner: String,
    /// The account that replaces `default`.
    pub account: Option<String>,
    pub changes: String,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub seen: Seen,
}

#[derive(Serialize)]
pub struct Project {
    pub runner: String,
    pub project: String,
    #[serde(flatten)]
    pub seen: Seen,
}

/// A count of zero means that it is known only from the cluster.
#[derive(Clone, Copy, Default)]
pub struct Seen(pub Tally);

impl Seen {
    pub fn last(self) -> Option<String> {
        (self.0.count > 0).then(|| in_words(self.0.last))
    }
}

impl Serialize for Seen {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let first = self.last().map(|_| in_words(self.0.first));
        serde_json::json!({"count": self.0.count, "first": first, "last": self.last()}).serialize(serializer)
    }
}

pub(super) fn in_words(time: u64) -> String {
    Timestamp::from_second(time.try_into().unwrap_or(i64::MAX)).unwrap_or(Timestamp::MAX).to_string()
}
