//! How much of the period the ledger has seen, and whether that is enough to vouch for a pool.

use std::collections::BTreeMap;

use super::findings::Doubt;
use crate::engine::policy::{Policy, Pool};
use crate::server::control::membership::Health;
use crate::server::ledger::{HEARTBEAT_SECONDS, Ledger, joined, scope};

/// A nightly job shows only in a whole day.
const DAY: u64 = 86_400;
/// A shorter gap, such as a restart, only lowers the figure.
const OUTAGE_SECONDS: u64 = 300;
/// The most of a day that short gaps may add up to.
const MAX_BLIND_SECONDS: u64 = DAY / 100;
const INSTALL: &str = "Install this policy in audit mode, and wait a day.";

pub struct Coverage<'a> {
    ledger: &'a Ledger,
    /// When watching began, within the period.
    pub start: Option<u64>,
    /// The gaps since then, in order.
    pub blind: Vec<[u64; 2]>,
    from: u64,
    now: u64,
    /// Why nothing can be said of this moment.
    stopped: Option<String>,
}

impl<'a> Coverage<'a> {
    /// `replicas` are those on the Lease.
    pub fn new(ledger: &'a Ledger, replicas: Result<BTreeMap<String, Health>, String>, from: u64, now: u64) -> Self {
        let clipped = |[start, end]: [u64; 2], from: u64| Some([start.max(from), end.min(now)]).filter(|[a, b]| a <= b);
        let spans: Vec<[u64; 2]> = ledger.watched.iter().filter_map(|span| clipped(*span, from)).collect();
        let is_recent = spans.last().is_some_and(|[_, end]| now - end <= HEARTBEAT_SECONDS + 60);
        let stopped = match replicas {
            Err(why) => Some(why),
            Ok(replicas) if replicas.is_empty() => Some("no replica is running".into()),
            Ok(replicas) if replicas.values().any(|it| it.is_behind) => {
                Some("a replica cannot write the ledger".into())
            }
            Ok(replicas) if replicas.values().all(|it| it.is_blind) => {
                Some("pods are not reaching the webhook at this moment".into())
            }
            Ok(_) => (!is_recent).then(|| "nothing is being recorded".into()),
        };
        let mut gaps: Vec<[u64; 2]> = spans.windows(2).map(|pair| [pair[0][1], pair[1][0]]).collect();
        // Otherwise the latest minutes have just not been written yet.
        gaps.extend(spans.last().filter(|_| stopped.is_some()).map(|[_, end]| [*end, now]));
        gaps.extend(ledger.gaps.spans(now));
        gaps.extend(ledger.lost.map(|when| [when.saturating_sub(60), when]));
        let start = spans.first().map(|[start, _]| *start);
        let gaps = gaps.into_iter().filter_map(|gap| clipped(gap, start?)).filter(|[from, to]| from < to);
        Self { blind: joined(gaps.collect(), 0), ledger, start, from, now, stopped }
    }

    /// Rounded down, so that any gap shows.
    pub fn percent(&self) -> f64 {
        let watched = self.start.map_or(0, |start| self.now - start - self.blind_seconds_since(start));
        (watched * 1000).checked_div(self.now - self.from).unwrap_or(0) as f64 / 10.0
    }

    fn blind_seconds_since(&self, time: u64) -> u64 {
        self.blind.iter().map(|[from, to]| to.saturating_sub(time.max(*from))).sum()
    }

    /// What holds against every pool of `policy`.
    pub fn doubts(&self, policy: &Policy, installed: &Policy) -> Vec<Doubt> {
        let mut doubts = Vec::from_iter(self.about_the_last_day());
        doubts.extend(self.about_dropped_lines(policy, installed));
        let kept = scope::exemptions(policy);
        let in_force = scope::exemptions(installed);
        for ended in in_force.difference(&kept) {
            let why = format!("the installed policy exempts {ended}, so those pods are not recorded");
            doubts.push(Doubt::needing(why, INSTALL));
        }
        let is_over = |each: &String| !kept.contains(each) && !in_force.contains(each);
        for (ended, last) in self.ledger.exemptions.iter().filter(|(each, _)| is_over(each)) {
            let why = format!("{ended} was exempt, and not recorded, within the last day");
            doubts.extend(self.until_a_day_after(*last, why));
        }
        doubts
    }

    fn about_the_last_day(&self) -> Option<Doubt> {
        if let Some(why) = &self.stopped {
            return Some(Doubt::needing(why, "Run `runner-gate doctor`, and mend what it finds."));
        }
        if self.now - self.from < DAY {
            return Some(Doubt::needing("the period is under a day", "Pass --since 1d or more."));
        }
        let last_outage = self.blind.iter().rfind(|[from, to]| to - from >= OUTAGE_SECONDS);
        let after_outage = last_outage.and_then(|[from, to]| {
            self.until_a_day_after(
                *to,
                format!("runner-gate was blind for {} minutes within the last day", (to - from) / 60),
            )
        });
        let too_many = self.blind.iter().rfind(|[from, _]| self.blind_seconds_since(*from) > MAX_BLIND_SECONDS);
        after_outage
            .or_else(|| self.until_a_day_after(too_many?[1], "short gaps add up to over 1% of the last day"))
            .or_else(|| self.until_a_day_after(self.start?, "it has been watched for under a day"))
    }

    fn about_dropped_lines(&self, policy: &Policy, installed: &Policy) -> Option<Doubt> {
        let dropped = &self.ledger.dropped;
        // The pods that an exception admitted matter only if it may no longer do so.
        let keeps_exceptions = installed.exceptions.iter().all(|it| !it.has_expired && policy.exceptions.contains(it));
        let telling =
            [dropped.findings, dropped.others].into_iter().chain((!keeps_exceptions).then_some(dropped.excepted));
        let last = telling.filter(|it| it.count > 0).map(|it| it.last).max().filter(|last| *last >= self.from)?;
        let others = dropped.others.count + dropped.excepted.count;
        let why = format!(
            "the ledger was full, so {} findings and {others} other decisions are missing",
            dropped.findings.count
        );
        Some(Doubt::waiting(why, last - self.from + 1))
    }

    pub fn doubts_of_pool(&self, policy: &Policy, pool: &Pool) -> Vec<Doubt> {
        let Some(start) = self.start else { return Vec::new() };
        let doubt = |mark: String| match self.ledger.marks.get(&mark) {
            None => Some(Doubt::needing(format!("its {mark} is not being recorded"), INSTALL)),
            // The first write comes a little after the watch begins, which is held against every pool already.
            Some(since) if *since <= start + 60 && self.now - start < DAY => None,
            Some(since) => self.until_a_day_after(*since, format!("its {mark} has been recorded for under a day")),
        };
        scope::marks(policy, pool).into_iter().filter_map(doubt).collect()
    }

    fn until_a_day_after(&self, time: u64, why: impl Into<String>) -> Option<Doubt> {
        (time.saturating_add(DAY) > self.now).then(|| Doubt::waiting(why, time.saturating_add(DAY) - self.now))
    }
}
