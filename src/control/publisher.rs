//! Keeps the filters and the API server's own rules in step with the policy, in an order that harms no pod.
//!
//! A change lifts the backstop and the mutating policies, then switches the engine, and only then publishes the new
//! ones. While live replicas differ, each adds its own part to the filters and the rest stays lifted, so they have
//! nothing to fight over.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::filters::Filters;
use super::membership::{Checksums, Membership};
use super::reconciler::{Attempts, Compiled, Reconciler};
use super::suspension::Suspension;
use super::{backstop, injection};
use crate::cluster::Cluster;
use crate::cluster::registration::Registration;
use crate::rules::Rules;
use crate::server::State;

const RECHECK: Duration = Duration::from_secs(60);

pub struct Publisher<'a> {
    cluster: &'a Cluster,
    state: &'a State,
    membership: &'a Membership<'a>,
    /// The rules as the policy file has them, before any suspension.
    rules: Arc<Rules>,
    suspension: Option<Suspension>,
    filters: Filters,
    filter_attempts: Attempts,
    backstop: Reconciler<backstop::Installed>,
    injection: Reconciler<injection::Installed>,
}

impl<'a> Publisher<'a> {
    pub fn new(cluster: &'a Cluster, state: &'a State, membership: &'a Membership<'a>) -> Self {
        let rules = Arc::clone(&state.snapshot().rules);
        Self {
            filters: Filters::new(&rules),
            filter_attempts: Attempts::new(state, "filters"),
            backstop: Reconciler::new(state, &rules),
            injection: Reconciler::new(state, &rules),
            suspension: None,
            rules,
            cluster,
            state,
            membership,
        }
    }

    /// `proposals` carries each policy that is read from the file.
    pub async fn run(mut self, mut proposals: watch::Receiver<Arc<Rules>>, mut changes: watch::Receiver<()>) {
        let mut replicas = self.membership.replicas.subscribe();
        self.lift_outdated(self.version()).await;
        loop {
            let suspension = self.suspension;
            let mut is_well = self.keep_filters().await;
            if self.suspension != suspension {
                tracing::warn!(suspended = self.suspension.map_or("nothing", Into::into), "the suspension has changed");
                self.switch().await;
                continue;
            }
            self.state.set_registered();
            let version = self.version();
            is_well &= self.backstop.keep(self.state, self.membership, &version).await;
            // A policy that is written afresh would lack the condition that suspends it.
            if self.suspension != Some(Suspension::All) {
                is_well &= self.injection.keep(self.state, self.membership, &version).await;
            }
            let recheck = Instant::now() + if is_well { RECHECK } else { Duration::ZERO };
            let held_off = self.attempts().map(|attempts| attempts.backoff.until());
            tokio::select! {
                biased;
                Ok(()) = proposals.changed() => {
                    self.rules = Arc::clone(&proposals.borrow_and_update());
                    self.switch().await;
                    tracing::info!("reloaded the policy");
                }
                Ok(()) = changes.changed() => {}
                Ok(()) = replicas.changed() => {}
                () = sleep_until(held_off.into_iter().flatten().fold(recheck, Instant::min)) => {}
            }
        }
    }

    fn attempts(&mut self) -> [&mut Attempts; 3] {
        [&mut self.filter_attempts, &mut self.backstop.attempts, &mut self.injection.attempts]
    }

    fn version(&self) -> Checksums {
        Checksums {
            filters: self.filters.checksum.clone(),
            backstop: self.backstop.compiled.checksum.clone(),
            injection: self.injection.compiled.checksum.clone(),
        }
    }

    /// Puts the rules in force, as far as the suspension lets it.
    async fn switch(&mut self) {
        let rules = Arc::clone(&self.rules);
        let lowered = self.suspension.map(|each| Arc::new(Rules::new(rules.policy.clone().at_most(each.mode()))));
        // Suspended rules stay in place, to be resumed with no server. Native injection only stops confining.
        let injected = lowered.as_ref().filter(|_| self.suspension == Some(Suspension::Rejections)).unwrap_or(&rules);
        let (backstop, injection, mut between) = (Compiled::new(&rules), Compiled::new(injected), self.version());
        for (old, new) in [(&mut between.backstop, &backstop.checksum), (&mut between.injection, &injection.checksum)] {
            if old != new {
                old.clear();
            }
        }
        if between != self.version() {
            self.lift_outdated(between).await;
        }
        (self.filters, self.backstop.compiled, self.injection.compiled) = (Filters::new(&rules), backstop, injection);
        self.state.update(|old| old.with(lowered.unwrap_or(rules), Arc::clone(&old.nodes)));
        self.state.set_suspension(self.suspension.map(Suspension::mode));
        self.attempts().into_iter().for_each(Attempts::start_over);
    }

    async fn lift_outdated(&mut self, version: Checksums) {
        self.backstop.lift_outdated(self.membership, &version).await;
        self.injection.lift_outdated(self.membership, &version).await;
        sleep_until(self.backstop.lifting_until.max(self.injection.lifting_until)).await;
    }

    /// Returns whether all went well.
    async fn keep_filters(&mut self) -> bool {
        let (version, attempts) = (self.version(), &mut self.filter_attempts);
        let publish = async {
            let registration = Registration::read(self.cluster).await?;
            self.suspension = Suspension::of(&registration);
            let replicas = self.membership.announce(version).await.ok();
            let live = replicas.map(|replicas| replicas.versions.into_iter().map(|version| version.filters).collect());
            self.filters.publish(self.cluster, registration, live, &mut attempts.backoff).await
        };
        let refusal = attempts.retry.attempt(publish).await;
        if let Some(Some(error)) = &refusal {
            attempts.retry.report(&anyhow::anyhow!(
                "the API server refused a filter, so every pod now calls the webhook: {error}"
            ));
        }
        self.state.telemetry.metrics.unpublished("filters", refusal.is_none() || attempts.backoff.has_failed());
        attempts.note(refusal.is_some())
    }
}
