//! The stored format, and how one replica's news is added to it. Times are seconds since 1970.
//!
//! A field is only ever added, with a default that claims less. Replicas of two releases can then share a ledger.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::gaps::{Gaps, Sightings, joined};
use super::line::{Line, Section, Tally};
use super::scope;

/// The ledger's key in its ConfigMap.
pub const KEY: &str = "ledger.json";
/// With nothing to record, a replica still says this often that it is watching.
pub const HEARTBEAT_SECONDS: u64 = 120;
const VERSION: u64 = 1;
const MAX_SPANS: usize = 200;
const MAX_MARKS: usize = 1500;
/// They take two thirds of the room for jobs.
const MAX_PROJECTS: usize = 2000;
const MAX_BATCH_IDS: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    version: u64,
    /// When some replica was ready and reachable, in order. It was blind in between.
    pub watched: Vec<[u64; 2]>,
    #[serde(default)]
    pub gaps: Gaps,
    /// Since when each of the [`scope::marks`] has been in the policy.
    pub marks: BTreeMap<String, u64>,
    /// When each of the [`scope::exemptions`] was last in force.
    #[serde(default)]
    pub exemptions: BTreeMap<String, u64>,
    /// The replicas that may hold news.
    #[serde(default)]
    writers: BTreeSet<String>,
    /// The latest replicas that made their last write.
    #[serde(default)]
    finished: Vec<String>,
    /// When a release before 0.4.0 last found that a replica had gone with news unwritten.
    #[serde(default)]
    pub lost: Option<u64>,
    pub dropped: Dropped,
    /// The latest, so that a write whose answer was lost is not counted twice.
    batches: Vec<String>,
    pub lines: Vec<Line>,
}

/// The decisions that there was no room for.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Dropped {
    pub findings: Tally,
    pub others: Tally,
    #[serde(default)]
    pub excepted: Tally,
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
    pub sightings: Sightings,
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
        self.watched = joined([&self.watched[..], &batch.watched].concat(), 0);
        self.watched.drain(..self.watched.len().saturating_sub(MAX_SPANS));
        self.gaps.add(&batch.sightings, &batch.writer, batch.time);
        self.add_scope(batch);
        self.writers.insert(batch.writer.clone());
        if batch.is_last {
            self.finished.insert(0, batch.writer.clone());
            self.finished.truncate(MAX_BATCH_IDS);
        }
        self.writers.retain(|writer| !self.finished.contains(writer));
        self.add_lines(batch);
    }

    /// `alive` must have been read after this ledger was.
    pub fn note_replicas(&mut self, alive: &BTreeSet<String>, now: u64) {
        self.gaps.note_replicas(alive, &self.finished, now);
        self.writers = alive.iter().filter(|id| !self.finished.contains(id)).cloned().collect();
    }

    fn add_scope(&mut self, batch: &Batch) {
        let since = |(mark, added): (&String, &u64)| {
            (mark.clone(), self.marks.get(mark).map_or(batch.time, |since| *since.max(added)))
        };
        self.marks = batch.marks.iter().take(MAX_MARKS).map(since).collect();
        self.exemptions.extend(batch.exemptions.iter().map(|each| (each.clone(), batch.time)));
        // No verdict looks further back than a day for these.
        self.exemptions.retain(|_, last| batch.time.saturating_sub(*last) < 7 * 86_400);
    }

    fn add_lines(&mut self, batch: &Batch) {
        // An earlier release shared out the room otherwise, and what it kept stays.
        let room: Vec<usize> = Section::VARIANTS.iter().map(|it| self.bytes_in(*it).max(it.max_bytes())).collect();
        self.lines.extend(batch.lines.iter().cloned());
        self.merge_lines(&scope::telling_labels(batch.marks.keys()));
        self.fold_projects();
        self.lines.sort_by_key(|line| Reverse(line.seen.last));
        for (section, room) in Section::VARIANTS.iter().zip(room) {
            let mut incoming = batch.dropped;
            self.dropped.of(*section).add(*incoming.of(*section));
            self.keep_newest(*section, room);
        }
    }

    fn bytes_in(&self, section: Section) -> usize {
        self.lines.iter().filter(|line| Section::of(&line.action) == section).map(Line::bytes).sum()
    }

    fn merge_lines(&mut self, labels: &BTreeSet<&str>) {
        self.lines.sort_by_key(|line| line.seen.last);
        let mut merged = BTreeMap::<String, Line>::new();
        for mut line in self.lines.drain(..) {
            let key = line.key(labels);
            merged.remove(&key).into_iter().for_each(|earlier| line.absorb(earlier));
            merged.insert(key, line);
        }
        self.lines = merged.into_values().collect();
    }

    /// Many projects must not push out the one job that is unlike the rest.
    fn fold_projects(&mut self) {
        let mut times: Vec<u64> = self.lines.iter().flat_map(|line| line.projects.values().map(|it| it.last)).collect();
        times.sort_unstable_by_key(|time| Reverse(*time));
        if let Some(too_old) = times.get(MAX_PROJECTS) {
            self.lines.iter_mut().for_each(|line| line.fold_projects(too_old + 1));
        }
    }

    fn keep_newest(&mut self, section: Section, room: usize) {
        let mut bytes = 0;
        self.lines.retain(|line| {
            if Section::of(&line.action) != section {
                return true;
            }
            bytes += line.bytes();
            if bytes > room {
                self.dropped.of(section).add(line.seen);
            }
            bytes <= room
        });
    }
}

impl Dropped {
    pub(super) fn of(&mut self, section: Section) -> &mut Tally {
        match section {
            Section::Findings => &mut self.findings,
            Section::Jobs => &mut self.others,
            Section::Excepted => &mut self.excepted,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn batch(id: &str, action: &str, kind: &str, numbers: std::ops::Range<u64>) -> Batch {
        let line = |number: u64| {
            let line = json!({
                "pool": "ci", "action": action, "reason": "job", "namespace": "apps", "requester": "developer",
                "workload": format!("{kind} {action}-{number}"), "seen": Tally::once(number), "sample": null,
                "project": if kind == "jobs" { number.to_string() } else { String::new() },
            });
            serde_json::from_str(&line.to_string()).unwrap()
        };
        Batch { id: id.into(), lines: numbers.map(line).collect(), ..Batch::default() }
    }

    #[test]
    fn a_batch_that_is_sent_again_counts_once() {
        let mut ledger = Ledger::default();
        ["a", "a", "b"].into_iter().for_each(|id| ledger.add(&batch(id, "reject", "Pod", 0..1)));
        assert_eq!(ledger.lines.iter().map(|line| line.seen.count).collect::<Vec<_>>(), [2]);
    }

    #[test]
    fn a_flood_pushes_out_the_oldest_of_its_own_kind_and_no_other() {
        let actions = ["reject", "inject", "except"];
        for flood in actions {
            let mut ledger = Ledger::default();
            actions.iter().for_each(|action| ledger.add(&batch(action, action, "Deployment", 0..100)));
            ledger.add(&batch("flood", flood, "Deployment", 100..5000));
            for action in actions {
                let kept = || ledger.lines.iter().filter(|line| line.action == action);
                let dropped = *ledger.dropped.clone().of(Section::of(action));
                assert_eq!(kept().count() as u64 + dropped.count, if action == flood { 5000 } else { 100 });
                assert_eq!(dropped.count > 0, action == flood);
                assert!(dropped.count == 0 || kept().all(|line| line.seen.last > dropped.last));
            }
        }
    }

    #[test]
    fn pods_that_differ_only_in_name_share_a_line() {
        let mut ledger = Ledger::default();
        ledger.add(&batch("helpers", "except", "Pod", 0..800));
        let [line] = &ledger.lines[..] else { panic!("{} lines", ledger.lines.len()) };
        assert!(line.seen.count == 800 && line.also.contains("Pod *"));
    }

    #[test]
    fn past_the_limit_the_oldest_projects_are_counted_without_their_ids() {
        let mut ledger = Ledger::default();
        ledger.add(&batch("jobs", "inject", "jobs", 0..2500));
        let projects = ledger.lines[0].by_project();
        assert_eq!((projects[""].count, projects["500"].count, ledger.dropped.others.count), (500, 1, 0));
    }

    #[test]
    fn spans_that_touch_become_one() {
        let mut ledger = Ledger::default();
        ledger.add(&Batch { watched: vec![[30, 40], [0, 20], [5, 10], [20, 25]], ..Batch::default() });
        assert_eq!(ledger.watched, [[0, 25], [30, 40]]);
    }
}
