//! The rhythm of a task that keeps something in the cluster in step with the policy.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::cluster::Retry;
use crate::rules::Rules;
use crate::server::State;

/// A peer's grace runs out without any event to say so.
const RECHECK: Duration = Duration::from_secs(60);

pub struct Follower {
    task: &'static str,
    retry: Retry,
    policies: watch::Receiver<Arc<Rules>>,
    changes: watch::Receiver<()>,
    is_policy_new: bool,
    has_failed: bool,
}

impl Follower {
    pub fn new(state: &State, task: &'static str, changes: watch::Receiver<()>) -> Self {
        let retry = Retry::new(state, task);
        Self { task, retry, policies: state.rules(), changes, is_policy_new: true, has_failed: false }
    }

    pub fn rules(&mut self) -> Arc<Rules> {
        let policy = self.policies.borrow_and_update();
        self.is_policy_new |= policy.has_changed();
        Arc::clone(&policy)
    }

    pub async fn attempt(&mut self, publish: impl Future<Output = anyhow::Result<()>>) {
        self.has_failed = self.retry.attempt(publish).await.is_none();
        if !self.has_failed && std::mem::take(&mut self.is_policy_new) {
            tracing::info!(task = self.task, "in step with the policy");
        }
    }

    pub async fn wait_for_news(&mut self) {
        if self.has_failed {
            return;
        }
        tokio::select! {
            Ok(()) = self.policies.changed() => self.is_policy_new = true,
            Ok(()) = self.changes.changed() => {}
            () = tokio::time::sleep(RECHECK) => {}
        }
    }
}
