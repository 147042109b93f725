//! Steady pod creation, as the background to something else happening.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::support::fixtures::*;
use crate::support::{Cluster, eventually};

/// Bounds the load if the foreground hangs.
const MAX_PODS: usize = 50_000;

pub struct Traffic {
    created: AtomicUsize,
    done: AtomicBool,
}

impl Traffic {
    /// Waits until some more pods have gone through.
    pub fn let_some_pass(&self) {
        let target = self.created.load(Ordering::Relaxed) + 30;
        eventually("more pods", || self.created.load(Ordering::Relaxed) >= target);
    }
}

struct StopOnDrop<'t>(&'t Traffic);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.done.store(true, Ordering::Relaxed);
    }
}

/// Creates jobs from two clients while `foreground` runs, and fails if one is missed.
pub fn assert_no_pod_is_missed(cluster: &Cluster, foreground: impl FnOnce(&Traffic)) {
    let traffic = Traffic { created: AtomicUsize::new(0), done: AtomicBool::new(false) };
    let (runner, missed_before) = (cluster.api.acting_as(RUNNER), cluster.missed_calls());
    let create = || {
        let turns = (0..MAX_PODS).take_while(|_| !traffic.done.load(Ordering::Relaxed));
        let pods = turns
            .map(|_| runner.try_pod("gitlab-runner", &job()).ok())
            .inspect(|_| _ = traffic.created.fetch_add(1, Ordering::Relaxed));
        pods.filter(|pod| !is_injected(pod)).count()
    };
    let uninjected: usize = std::thread::scope(|scope| {
        let clients = [scope.spawn(create), scope.spawn(create)];
        let stop = StopOnDrop(&traffic);
        traffic.let_some_pass();
        foreground(&traffic);
        traffic.let_some_pass();
        drop(stop);
        clients.map(|client| client.join().unwrap()).iter().sum()
    });
    assert_eq!((uninjected, cluster.missed_calls() - missed_before), (0, 0.0), "of {:?} pods", traffic.created);
}
