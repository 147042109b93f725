//! Keeps the filters and the backstop in step with the policy, in an order that refuses no pod by mistake.
//!
//! A change lifts the backstop, then switches the engine, and only then publishes the new backstop. While live
//! replicas differ, each adds its own part to the filters and the backstop stays lifted, so they have nothing to
//! fight over.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::backstop::{Compiled, Installed};
use super::filters::Filters;
use super::roster::{Replicas, Roster, Version};
use crate::cluster::registration::Registration;
use crate::cluster::{ApiError, Cluster, Holdoff, Retry};
use crate::rules::Rules;
use crate::server::State;

/// The API server looks for changed policies once a second.
const LOAD_TIME: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_secs(60);

pub struct Publisher {
    cluster: Cluster,
    state: Arc<State>,
    roster: Rc<Roster>,
    filters: Filters,
    backstop: Compiled,
    filter_attempts: Attempts,
    backstop_attempts: Attempts,
    /// Until then the API server may still go by a backstop that was lifted.
    lifting_until: Instant,
}

struct Attempts {
    retry: Retry,
    /// For a write that the API server refused.
    holdoff: Holdoff,
    is_in_step: bool,
}

impl Publisher {
    pub fn new(cluster: Cluster, state: Arc<State>, roster: Rc<Roster>) -> Self {
        let rules = Arc::clone(&state.snapshot().rules);
        let attempts =
            |task| Attempts { retry: Retry::new(&state, task), holdoff: Holdoff::default(), is_in_step: false };
        Self {
            filters: Filters::new(&rules),
            backstop: Compiled::new(&rules),
            filter_attempts: attempts("filters"),
            backstop_attempts: attempts("backstop"),
            lifting_until: Instant::now(),
            cluster,
            state,
            roster,
        }
    }

    /// `proposals` carries each policy that is read from the file.
    pub async fn run(mut self, mut proposals: watch::Receiver<Arc<Rules>>, mut changes: watch::Receiver<()>) {
        let mut replicas = self.roster.replicas.subscribe();
        self.make_way(self.version()).await;
        loop {
            let has_filters = self.keep_filters().await;
            self.state.set_registered();
            let has_backstop = self.keep_backstop().await;
            let recheck = Instant::now() + if has_filters && has_backstop { RECHECK } else { Duration::ZERO };
            let held_off = [&self.filter_attempts, &self.backstop_attempts].map(|attempts| attempts.holdoff.until());
            tokio::select! {
                biased;
                Ok(()) = proposals.changed() => {
                    let rules = Arc::clone(&proposals.borrow_and_update());
                    self.switch_to(rules).await;
                }
                Ok(()) = changes.changed() => {}
                Ok(()) = replicas.changed() => {}
                () = sleep_until(held_off.into_iter().flatten().fold(recheck, Instant::min)) => {}
            }
        }
    }

    fn version(&self) -> Version {
        Version { filters: self.filters.checksum.clone(), backstop: self.backstop.checksum.clone() }
    }

    async fn switch_to(&mut self, rules: Arc<Rules>) {
        let backstop = Compiled::new(&rules);
        if backstop.checksum != self.backstop.checksum {
            self.make_way(Version { backstop: String::new(), ..self.version() }).await;
        }
        (self.filters, self.backstop) = (Filters::new(&rules), backstop);
        self.state.set_rules(rules);
        tracing::info!("reloaded the policy");
        for attempts in [&mut self.filter_attempts, &mut self.backstop_attempts] {
            (attempts.holdoff, attempts.is_in_step) = (Holdoff::default(), false);
        }
    }

    /// Lifts any backstop that is not this version's. It tries once: the old policy must not outlast an outage.
    async fn make_way(&mut self, version: Version) {
        let (cluster, roster) = (&self.cluster, &self.roster);
        let lift = async {
            let is_shared = agree(roster.announce(version.clone()).await.ok().as_ref(), &version);
            let Some(mut installed) = Installed::read(cluster).await? else { return Ok(false) };
            let is_foreign = installed.has_validations() && !(is_shared && installed.checksum() == version.backstop);
            if is_foreign {
                installed.lift(cluster).await?;
            }
            // A peer may have lifted it a moment ago.
            Ok(is_foreign || !is_shared)
        };
        if self.backstop_attempts.retry.attempt(lift).await == Some(true) {
            self.lifting_until = Instant::now() + LOAD_TIME;
        }
        sleep_until(self.lifting_until).await;
    }

    /// Returns whether all went well.
    async fn keep_filters(&mut self) -> bool {
        let (version, attempts) = (self.version(), &mut self.filter_attempts);
        let publish = async {
            let registration = Registration::read(&self.cluster).await?;
            let replicas = self.roster.announce(version).await.ok();
            let live = replicas.map(|replicas| replicas.versions.into_iter().map(|version| version.filters).collect());
            self.filters.publish(&self.cluster, registration, live, &mut attempts.holdoff).await
        };
        let refusal = attempts.retry.attempt(publish).await;
        if let Some(Some(error)) = &refusal {
            attempts.retry.report(&anyhow::anyhow!(
                "the API server refused a filter, so every pod now calls the webhook: {error}"
            ));
        }
        self.state.telemetry.metrics.unpublished("filters", refusal.is_none() || attempts.holdoff.has_failed());
        attempts.note(refusal.is_some())
    }

    async fn keep_backstop(&mut self) -> bool {
        let (version, attempts) = (self.version(), &mut self.backstop_attempts);
        let mut is_in_place = false;
        let publish = async {
            // Read before the roster: a peer announces itself before it lifts, so we never undo its lift.
            let Some(mut installed) = Installed::read(&self.cluster).await? else {
                is_in_place = self.backstop.rules.is_off();
                anyhow::ensure!(
                    is_in_place,
                    "the policy asks for the backstop, but it or its binding does not exist; apply the manifests"
                );
                return Ok(None);
            };
            let is_shared = agree(self.roster.announce(version.clone()).await.ok().as_ref(), &version);
            if installed.has_validations() && !(is_shared && installed.checksum() == version.backstop) {
                installed.lift(&self.cluster).await?;
                self.lifting_until = Instant::now() + LOAD_TIME;
                tracing::warn!("lifted the backstop: it is not known to match the policy of every live replica");
            }
            let mut refusal = None;
            if is_shared && installed.checksum() != version.backstop && attempts.holdoff.is_over() {
                // The old rules would stay in force for as long as the new ones take to compile.
                sleep_until(self.lifting_until).await;
                refusal = attempts.holdoff.record(installed.write(&self.cluster, &self.backstop.rules).await)?;
            }
            is_in_place = installed.checksum() == version.backstop;
            installed.switch_binding(&self.cluster).await?;
            Ok::<Option<ApiError>, anyhow::Error>(refusal)
        };
        let refusal = attempts.retry.attempt(publish).await;
        if let Some(Some(error)) = &refusal {
            attempts
                .retry
                .report(&anyhow::anyhow!("the API server refused the backstop, which is now lifted: {error}"));
        }
        self.state.telemetry.metrics.unpublished("backstop", !is_in_place);
        attempts.note(refusal.is_some())
    }
}

impl Attempts {
    fn note(&mut self, has_worked: bool) -> bool {
        if has_worked && !std::mem::replace(&mut self.is_in_step, true) {
            tracing::info!(task = self.retry.task, "in step with the policy");
        }
        has_worked
    }
}

/// In doubt, they do not.
fn agree(replicas: Option<&Replicas>, version: &Version) -> bool {
    !version.backstop.is_empty()
        && replicas.is_some_and(|all| all.versions.iter().all(|each| each.backstop == version.backstop))
}
