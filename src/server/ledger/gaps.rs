//! Times in which pods may have gone unrecorded, although some replica thought that it was watching.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::engine::pod::gitlab;
use crate::engine::text::checksum;

/// How long the replica that reviewed a job has to write that down.
const GRACE_SECONDS: u64 = 60;
/// Missed jobs that are this close make one outage.
const NEAR_SECONDS: u64 = 120;
const MAX_SPANS: usize = 200;
const MAX_ENTRIES: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gaps {
    outages: Vec<[u64; 2]>,
    /// When each live replica last wrote.
    last_writes: BTreeMap<String, u64>,
    /// From the last write of each replica that left without a word, until it was missed. It may yet come back.
    absences: BTreeMap<String, [u64; 2]>,
    /// Checksums of jobs that so far only the webhook has seen, or only the watch, and of the runners that it has seen.
    reviewed: BTreeMap<String, u64>,
    appeared: BTreeMap<String, u64>,
    runners: BTreeMap<String, u64>,
}

/// A job's pod, as the webhook and the watch can both name it.
pub struct Sighting {
    /// The namespace and the name, or the prefix of a generated one.
    pub job: String,
    pub time: u64,
}

#[derive(Default)]
pub struct Sightings {
    pub reviewed: Vec<Sighting>,
    pub appeared: Vec<Sighting>,
    /// From a self-check that passed to one that failed.
    pub outages: Vec<[u64; 2]>,
}

impl Sighting {
    /// A job's name starts with its runner's token.
    fn runner(&self) -> String {
        checksum(self.job.split(gitlab::BEFORE_PROJECT).next().unwrap_or_default())
    }
}

impl Gaps {
    pub(super) fn add(&mut self, sightings: &Sightings, writer: &str, now: u64) {
        self.last_writes.insert(writer.into(), now);
        self.absences.remove(writer);
        for each in &sightings.reviewed {
            self.runners.insert(each.runner(), now);
            self.reviewed.insert(checksum(&each.job), each.time);
        }
        // A runner that the policy does not list is never sent to the webhook, and that is no outage.
        let expected = sightings.appeared.iter().filter(|each| self.runners.contains_key(&each.runner()));
        self.appeared.extend(expected.map(|each| (checksum(&each.job), each.time)).collect::<Vec<_>>());
        self.appeared.retain(|job, _| self.reviewed.remove(job).is_none());
        // With more jobs than can be kept, one that seems missed may be one that was forgotten.
        if self.reviewed.len() >= MAX_ENTRIES || self.appeared.len() >= MAX_ENTRIES {
            self.reviewed.clear();
            self.appeared.clear();
        }
        self.outages.extend(&sightings.outages);
        self.outages = self.outages_until(now);
        self.outages.drain(..self.outages.len().saturating_sub(MAX_SPANS));
        self.appeared.retain(|_, time| *time + GRACE_SECONDS > now);
        self.reviewed.retain(|_, time| *time + 5 * GRACE_SECONDS > now);
        keep_newest(&mut self.runners, |time| *time, MAX_SPANS);
    }

    /// `finished` made their last write.
    pub(super) fn note_replicas(&mut self, alive: &BTreeSet<String>, finished: &[String], now: u64) {
        let gone = self.last_writes.extract_if(.., |id, _| !alive.contains(id));
        self.absences.extend(gone.map(|(id, last)| (id, [last, now])));
        self.absences.retain(|id, _| !alive.contains(id) && !finished.contains(id));
        alive.iter().for_each(|id| _ = self.last_writes.entry(id.clone()).or_insert(now));
        keep_newest(&mut self.absences, |[_, end]| *end, MAX_SPANS);
    }

    /// In no order. They may overlap.
    pub fn spans(&self, now: u64) -> Vec<[u64; 2]> {
        [self.outages_until(now), self.absences.values().copied().collect()].concat()
    }

    fn outages_until(&self, now: u64) -> Vec<[u64; 2]> {
        let missed = self.appeared.values().filter(|time| **time + GRACE_SECONDS <= now);
        joined(self.outages.iter().copied().chain(missed.map(|time| [*time, time + 1])).collect(), NEAR_SECONDS)
    }
}

/// In order, with those that are no more than `apart` made one.
pub fn joined(mut spans: Vec<[u64; 2]>, apart: u64) -> Vec<[u64; 2]> {
    spans.sort_unstable();
    spans.dedup_by(|[from, to], [_, end]| {
        let touches = *from <= end.saturating_add(apart);
        if touches {
            *end = *to.max(end);
        }
        touches
    });
    spans
}

fn keep_newest<V>(entries: &mut BTreeMap<String, V>, time: fn(&V) -> u64, most: usize) {
    while entries.len() > most {
        let oldest = entries.iter().min_by_key(|(_, value)| time(value)).map(|(key, _)| key.clone());
        entries.remove(&oldest.unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jobs(runner: &str, times: &[u64]) -> Vec<Sighting> {
        times.iter().map(|time| Sighting { job: format!("ci/runner-{runner}-project-1-{time}"), time: *time }).collect()
    }

    #[test]
    fn a_job_is_missed_only_if_no_replica_reviewed_it_and_its_runner_is_known() {
        let mut gaps = Gaps::default();
        gaps.add(&Sightings { reviewed: jobs("a", &[1]), ..Sightings::default() }, "one", 5);
        let appeared = [jobs("a", &[1, 10, 20, 25]), jobs("unlisted", &[30])].into_iter().flatten().collect();
        gaps.add(&Sightings { appeared, ..Sightings::default() }, "one", 30);
        assert!(gaps.spans(30).is_empty(), "the other replica may yet write");
        gaps.add(&Sightings { reviewed: jobs("a", &[10]), ..Sightings::default() }, "two", 40);
        assert_eq!(gaps.spans(100), [[20, 26]]);
        gaps.add(&Sightings::default(), "one", 1000);
        assert_eq!(gaps.spans(1000), [[20, 26]]);
    }

    #[test]
    fn a_replica_that_only_stalled_leaves_no_gap() {
        let mut gaps = Gaps::default();
        let both = BTreeSet::from(["one".to_owned(), "two".to_owned()]);
        gaps.note_replicas(&both, &[], 0);
        gaps.note_replicas(&BTreeSet::from(["one".to_owned()]), &[], 15);
        assert_eq!(gaps.spans(15), [[0, 15]]);
        gaps.note_replicas(&both, &[], 20);
        assert!(gaps.spans(20).is_empty());
    }
}
