//! The jobs that wait now. Their gauges are worked out at each scrape, so the oldest wait grows with no news.

use std::collections::HashMap;

use parking_lot::Mutex;

/// Each job's pool, and when its pod was created, by the pod's uid.
#[derive(Default)]
pub struct Queue(Mutex<Option<HashMap<String, (String, u64)>>>);

#[derive(Clone, Copy, Default)]
pub struct Waiting {
    pub jobs: usize,
    pub oldest_seconds: u64,
}

impl Queue {
    /// Replaces all that is known. `None` while this replica does not watch jobs.
    pub fn reset(&self, jobs: Option<HashMap<String, (String, u64)>>) {
        *self.0.lock() = jobs;
    }

    pub fn set(&self, uid: &str, job: Option<(String, u64)>) {
        let mut jobs = self.0.lock();
        let Some(jobs) = jobs.as_mut() else { return };
        match job {
            Some(job) => drop(jobs.insert(uid.to_owned(), job)),
            None => drop(jobs.remove(uid)),
        }
    }

    /// A pool with no waiting job is left out.
    pub fn by_pool(&self, now: u64) -> Option<HashMap<String, Waiting>> {
        let mut pools = HashMap::<String, Waiting>::new();
        for (pool, created) in self.0.lock().as_ref()?.values() {
            let waiting = pools.entry(pool.clone()).or_default();
            waiting.jobs += 1;
            waiting.oldest_seconds = waiting.oldest_seconds.max(now.saturating_sub(*created));
        }
        Some(pools)
    }
}
