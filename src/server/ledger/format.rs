//! The stored format, and how one replica's news is added to it. Times are seconds since 1970.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::sample::{JOBS, Sample};
use super::scope;

/// The ledger's key in its ConfigMap.
pub const KEY: &str = "ledger.json";
/// With nothing to record, a replica still says this often that it is watching.
pub const HEARTBEAT_SECONDS: u64 = 300;
const VERSION: u64 = 1;
const MAX_LINE_BYTES: usize = 512 << 10;
const MAX_SPANS: usize = 200;
const MAX_MARKS: usize = 1500;
/// Job lines that keep their project once the ledger is full.
const MAX_PROJECT_LINES: usize = 200;
const MAX_BATCH_IDS: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    version: u64,
    /// When some replica was ready and reachable, in order. It was blind in between.
    pub watched: Vec<[u64; 2]>,
    /// Since when each of the [`scope::marks`] has been in the policy.
    pub marks: BTreeMap<String, u64>,
    /// When each of the [`scope::exemptions`] was last in the policy.
    #[serde(default)]
    pub exemptions: BTreeMap<String, u64>,
    /// The replicas that may hold news. One that goes without a last write has lost some.
    #[serde(default)]
    pub writers: BTreeSet<String>,
    /// The latest replicas that made their last write.
    #[serde(default)]
    finished: Vec<String>,
    /// When a replica was last found to have gone with news unwritten.
    #[serde(default)]
    pub lost: Option<u64>,
    pub dropped: Dropped,
    /// The latest, so that a write whose answer was lost is not counted twice.
    batches: Vec<String>,
    pub lines: Vec<Line>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    pub pool: String,
    pub action: String,
    pub reason: String,
    pub namespace: String,
    pub requester: String,
    pub workload: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub project: String,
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

/// The decisions that there was no room for.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Dropped {
    pub findings: Tally,
    pub others: Tally,
}

/// What one replica has seen since its last write.
#[derive(Default)]
pub struct Batch {
    pub id: String,
    pub time: u64,
    pub writer: String,
    /// The replica is shutting down.
    pub is_last: bool,
    pub watched: Vec<[u64; 2]>,
    /// When each came into this replica's policy; zero if it was there from the start.
    pub marks: BTreeMap<String, u64>,
    pub exemptions: BTreeSet<String>,
    pub dropped: Dropped,
    pub lines: Vec<Line>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is corrupt")]
    Corrupt,
    #[error("it has format {0}, which only a later release reads")]
    Newer(u64),
}

impl Ledger {
    pub fn parse(json: &str) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        match serde_json::from_str(json) {
            Ok(Versioned { version }) if version > VERSION => Err(Unreadable::Newer(version)),
            _ => serde_json::from_str(json).map_err(|_| Unreadable::Corrupt),
        }
    }

    pub fn add(&mut self, batch: &Batch) {
        if self.batches.contains(&batch.id) {
            return;
        }
        self.version = VERSION;
        self.batches.insert(0, batch.id.clone());
        self.batches.truncate(MAX_BATCH_IDS);
        self.add_spans(&batch.watched);
        let since = |(mark, added): (&String, &u64)| {
            (mark.clone(), self.marks.get(mark).map_or(batch.time, |since| *since.max(added)))
        };
        self.marks = batch.marks.iter().take(MAX_MARKS).map(since).collect();
        self.exemptions.extend(batch.exemptions.iter().map(|each| (each.clone(), batch.time)));
        // No verdict looks further back than a day for these.
        self.exemptions.retain(|_, last| batch.time.saturating_sub(*last) < 7 * 86_400);
        self.writers.insert(batch.writer.clone());
        if batch.is_last {
            self.finished.insert(0, batch.writer.clone());
            self.finished.truncate(MAX_BATCH_IDS);
        }
        self.writers.retain(|writer| !self.finished.contains(writer));
        self.dropped.findings.add(batch.dropped.findings);
        self.dropped.others.add(batch.dropped.others);
        self.lines.extend(batch.lines.iter().cloned());
        let labels = scope::telling_labels(batch.marks.keys());
        self.merge_lines(&labels);
        if self.lines.iter().map(Line::bytes).sum::<usize>() > MAX_LINE_BYTES {
            self.fold_projects();
            self.merge_lines(&labels);
        }
        self.make_room();
    }

    /// `alive` must have been read after this ledger was.
    pub fn note_replicas(&mut self, alive: &BTreeSet<String>, now: u64) {
        if !self.writers.is_subset(alive) {
            self.lost = Some(now);
        }
        self.writers = alive.iter().filter(|id| !self.finished.contains(id)).cloned().collect();
    }

    fn add_spans(&mut self, spans: &[[u64; 2]]) {
        self.watched.extend(spans);
        self.watched.sort_unstable();
        self.watched.dedup_by(|[from, to], [_, end]| {
            let touches = *from <= *end;
            *end = if touches { *to.max(end) } else { *end };
            touches
        });
        self.watched.drain(..self.watched.len().saturating_sub(MAX_SPANS));
    }

    /// Lines become one only if the engine could not tell their pods apart.
    fn merge_lines(&mut self, labels: &BTreeSet<&str>) {
        self.lines.sort_by_key(|line| line.seen.last);
        let mut merged = BTreeMap::<String, Line>::new();
        for mut line in self.lines.drain(..) {
            let key = line.key(labels);
            if let Some(earlier) = merged.remove(&key) {
                line.seen.add(earlier.seen);
                line.sample = line.sample.zip(earlier.sample).map(|(own, earlier)| own.with_labels_shared_by(&earlier));
            }
            merged.insert(key, line);
        }
        self.lines = merged.into_values().collect();
    }

    /// Many projects must not push out the one job that is unlike the rest.
    fn fold_projects(&mut self) {
        self.lines.sort_by_key(|line| Reverse(line.seen.last));
        let jobs = self.lines.iter_mut().filter(|line| line.action == "inject");
        for line in jobs.skip(MAX_PROJECT_LINES) {
            (line.project, line.workload) = (String::new(), JOBS.into());
        }
    }

    fn make_room(&mut self) {
        self.lines.sort_by_key(|line| Reverse((line.is_finding(), line.seen.last)));
        // Or else one flood of findings would keep every later job from being counted.
        let reserved =
            self.lines.iter().filter(|line| !line.is_finding()).map(Line::bytes).sum::<usize>().min(MAX_LINE_BYTES / 8);
        let (mut bytes, mut is_full) = (0, [false; 2]);
        self.lines.retain(|line| {
            let (is_finding, with_it) = (line.is_finding(), bytes + line.bytes());
            let is_full = &mut is_full[usize::from(is_finding)];
            *is_full |= with_it > MAX_LINE_BYTES - if is_finding { reserved } else { 0 };
            match *is_full {
                true => self.dropped.add(is_finding, line.seen),
                false => bytes = with_it,
            }
            !*is_full
        });
    }
}

impl Line {
    pub fn is_finding(&self) -> bool {
        matches!(&*self.action, "reject" | "steer" | "warn")
    }

    /// The request that it stands for. A request has a line in each pool that it concerns.
    pub fn request(&self) -> String {
        let sample = self.sample.as_ref().map(|sample| (sample.placement(), &sample.groups));
        json!([self.namespace, self.requester, self.workload, self.project, sample, self.operation.key()]).to_string()
    }

    fn key(&self, labels: &BTreeSet<&str>) -> String {
        let mut own = self.sample.as_ref().map(Sample::labels).unwrap_or_default();
        own.retain(|key, _| labels.contains(key.as_str()));
        json!([self.request(), self.pool, self.action, self.reason, own]).to_string()
    }

    fn bytes(&self) -> usize {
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

impl Dropped {
    pub(super) fn add(&mut self, is_finding: bool, seen: Tally) {
        if is_finding { &mut self.findings } else { &mut self.others }.add(seen);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(id: &str, action: &str, workloads: std::ops::Range<u64>) -> Batch {
        let line = |number: u64| Line {
            pool: "ci".into(),
            action: action.into(),
            reason: "job".into(),
            namespace: "apps".into(),
            requester: "developer".into(),
            workload: format!("Pod {action}-{number}"),
            project: String::new(),
            seen: Tally::once(number),
            sample: None,
            operation: Operation::Create,
        };
        Batch { id: id.into(), lines: workloads.map(line).collect(), ..Batch::default() }
    }

    #[test]
    fn a_batch_that_is_sent_again_counts_once() {
        let mut ledger = Ledger::default();
        ["a", "a", "b"].into_iter().for_each(|id| ledger.add(&batch(id, "reject", 0..1)));
        assert_eq!(ledger.lines.iter().map(|line| line.seen.count).collect::<Vec<_>>(), [2]);
    }

    #[test]
    fn the_oldest_go_first_and_findings_last() {
        let mut ledger = Ledger::default();
        ledger.add(&batch("old findings", "reject", 0..10));
        ledger.add(&batch("newer jobs", "except", 100..10_100));
        let oldest_job = ledger.lines.iter().filter(|line| !line.is_finding()).map(|line| line.seen.last).min();
        assert_eq!((ledger.dropped.findings.count, oldest_job), (0, Some(ledger.dropped.others.last + 1)));
        assert_eq!(ledger.lines.len() as u64 + ledger.dropped.others.count, 10_010);
    }

    #[test]
    fn a_flood_of_findings_leaves_room_for_jobs() {
        let mut ledger = Ledger::default();
        ledger.add(&batch("flood", "reject", 0..10_000));
        ledger.add(&batch("jobs", "inject", 0..10));
        assert!(ledger.dropped.findings.count > 0 && ledger.dropped.others.count == 0);
    }

    #[test]
    fn spans_that_touch_become_one() {
        let mut ledger = Ledger::default();
        ledger.add(&Batch { watched: vec![[30, 40], [0, 20], [5, 10], [20, 25]], ..Batch::default() });
        assert_eq!(ledger.watched, [[0, 25], [30, 40]]);
    }
}
