//! Whether the ledger has seen enough to vouch for a pool. Whatever it did not see counts against that.

use std::collections::BTreeMap;

use super::findings::Doubt;
use crate::engine::policy::{Policy, Pool};
use crate::server::ledger::{HEARTBEAT_SECONDS, Ledger, scope};

/// A nightly job shows only in a whole day.
const DAY: u64 = 86_400;
const LOST: &str = "a replica stopped before it had written all that it saw";
const INSTALL: &str = "Install this policy in audit mode, and wait a day.";

pub struct Coverage<'a> {
    ledger: &'a Ledger,
    /// The watched spans within the period.
    spans: Vec<[u64; 2]>,
    from: u64,
    now: u64,
    /// Why nothing can be said of this moment.
    stopped: Option<String>,
}

impl<'a> Coverage<'a> {
    /// `replicas` are those on the Lease, and whether each is behind with its writes.
    pub fn new(ledger: &'a Ledger, replicas: Result<BTreeMap<String, bool>, String>, from: u64, now: u64) -> Self {
        let clipped = ledger.watched.iter().map(|[start, end]| [*start.max(&from), *end.min(&now)]);
        let mut spans: Vec<[u64; 2]> = clipped.filter(|[start, end]| start <= end).collect();
        let is_recent = spans.last().is_some_and(|[_, end]| now - end <= HEARTBEAT_SECONDS + 60);
        let stopped = match replicas {
            Err(why) => Some(why),
            Ok(replicas) if replicas.is_empty() => Some("no replica is running".into()),
            Ok(replicas) if replicas.values().any(|is_behind| *is_behind) => {
                Some("a replica cannot write the ledger".into())
            }
            Ok(replicas) if ledger.writers.iter().any(|id| !replicas.contains_key(id)) => Some(LOST.into()),
            Ok(_) => (!is_recent).then(|| "nothing is being recorded".into()),
        };
        // The latest minutes have not been written yet.
        if let Some([_, end]) = spans.last_mut().filter(|_| stopped.is_none()) {
            *end = now;
        }
        Self { ledger, spans, from, now, stopped }
    }

    pub fn start(&self) -> Option<u64> {
        self.spans.first().map(|[start, _]| *start)
    }

    pub fn blind(&self) -> impl Iterator<Item = [u64; 2]> {
        let next_starts = self.spans.iter().skip(1).map(|[start, _]| *start).chain([self.now]);
        self.spans.iter().zip(next_starts).map(|([_, end], next)| [*end, next]).filter(|[from, to]| from < to)
    }

    /// What holds against every pool of `policy`.
    pub fn doubts(&self, policy: &Policy, installed: &Policy) -> Vec<Doubt> {
        let mut doubts = Vec::new();
        if let Some(why) = &self.stopped {
            doubts.push(Doubt::needing(why, "Run `runner-gate doctor`, mend what it finds, and wait a day."));
        } else if self.now - self.from < DAY {
            doubts.push(Doubt::needing("the period is under a day", "Pass --since 1d or more."));
        } else if let Some([start, _]) = self.spans.last() {
            let why = if self.spans.len() > 1 {
                "runner-gate was blind for part of the last day"
            } else {
                "it has been watched for under a day"
            };
            doubts.extend(self.until_a_day_after(*start, why));
        }
        doubts.extend(self.ledger.lost.and_then(|when| self.until_a_day_after(when, LOST)));
        let dropped = &self.ledger.dropped;
        if let Some(last) = [dropped.findings, dropped.others].iter().filter(|it| it.count > 0).map(|it| it.last).max()
        {
            let why = format!(
                "the ledger was full, so {} findings and {} other decisions are missing",
                dropped.findings.count, dropped.others.count
            );
            doubts.extend((last >= self.from).then(|| Doubt::waiting(why, last - self.from + 1)));
        }
        let (kept, in_force) = (scope::exemptions(policy), scope::exemptions(installed));
        for ended in in_force.difference(&kept) {
            doubts.push(Doubt::needing(
                format!("the installed policy exempts {ended}, so those pods are not recorded"),
                INSTALL,
            ));
        }
        for (ended, last) in
            self.ledger.exemptions.iter().filter(|(each, _)| !kept.contains(*each) && !in_force.contains(*each))
        {
            doubts.extend(
                self.until_a_day_after(*last, format!("{ended} was exempt, and not recorded, within the last day")),
            );
        }
        doubts
    }

    pub fn doubts_of_pool(&self, policy: &Policy, pool: &Pool) -> Vec<Doubt> {
        let Some([watched_since, _]) = self.spans.last() else { return Vec::new() };
        let doubt = |mark: String| match self.ledger.marks.get(&mark) {
            None => Some(Doubt::needing(format!("its {mark} is not being recorded"), INSTALL)),
            // The first write comes a little after the watch begins, which is held against every pool already.
            Some(since) if *since <= watched_since + 60 && self.now - watched_since < DAY => None,
            Some(since) => self.until_a_day_after(*since, format!("its {mark} has been recorded for under a day")),
        };
        scope::marks(policy, pool).into_iter().filter_map(doubt).collect()
    }

    fn until_a_day_after(&self, time: u64, why: impl Into<String>) -> Option<Doubt> {
        (time.saturating_add(DAY) > self.now).then(|| Doubt::waiting(why, time.saturating_add(DAY) - self.now))
    }
}
