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
use super::retry::Retry;
use super::suspension::{Record, Suspension};
use super::{backstop, injection, switches};
use crate::cluster::registration::Registration;
use crate::cluster::{Cluster, within};
use crate::engine::rules::Rules;
use crate::server::State;

const RECHECK: Duration = Duration::from_secs(60);
const SUSPENSION_TIMEOUT: Duration = Duration::from_secs(10);
const SUSPENSION_RETRY: Duration = Duration::from_secs(5);

pub struct Publisher<'a> {
    cluster: &'a Cluster,
    state: &'a State,
    membership: &'a Membership<'a>,
    /// The rules as the policy file has them, before any suspension.
    rules: Arc<Rules>,
    suspension: Option<Suspension>,
    filters: Filters,
    filter_attempts: Attempts,
    suspension_retry: Retry,
    backstop: Reconciler<backstop::Installed<backstop::Nodes>>,
    accounts: Reconciler<backstop::Installed<backstop::Accounts>>,
    injection: Reconciler<injection::Installed>,
}

impl<'a> Publisher<'a> {
    pub fn new(cluster: &'a Cluster, state: &'a State, membership: &'a Membership<'a>) -> Self {
        let rules = Arc::clone(&state.snapshot().rules);
        Self {
            filters: Filters::new(&rules),
            filter_attempts: Attempts::new(state, "filters"),
            suspension_retry: Retry::new(state, "suspension"),
            backstop: Reconciler::new(state, &rules),
            accounts: Reconciler::new(state, &rules),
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
            let has_suspension = self.keep_suspension().await;
            let mut is_well = self.keep_filters().await;
            self.state.set_registered();
            let version = self.version();
            is_well &= self.accounts.keep(self.state, self.membership, &version).await;
            is_well &= self.backstop.keep(self.state, self.membership, &version).await;
            is_well &= self.injection.keep(self.state, self.membership, &version).await;
            let pause = if has_suspension { RECHECK } else { SUSPENSION_RETRY };
            let recheck = Instant::now() + if is_well { pause } else { Duration::ZERO };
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

    /// Brings the engine and the switches in line with the record, and confirms it. Returns whether that worked.
    async fn keep_suspension(&mut self) -> bool {
        let kept = async {
            let record = within(SUSPENSION_TIMEOUT, Record::read(self.cluster)).await?;
            if self.suspension != record.suspended {
                self.suspension = record.suspended;
                let suspended = record.suspended.map_or("nothing", Into::into);
                tracing::warn!(suspended, by = record.by, "the suspension has changed");
                self.switch().await;
            }
            within(SUSPENSION_TIMEOUT, self.set_switches()).await?;
            anyhow::Ok(record.version)
        };
        match kept.await {
            Ok(version) => *self.membership.suspension_record.borrow_mut() = version,
            Err(error) => {
                self.suspension_retry.report(&error);
                return false;
            }
        }
        true
    }

    async fn set_switches(&self) -> anyhow::Result<()> {
        // The rights for the mutating policies come with `injectNatively`.
        let version = if self.rules.policy.injects_natively { self.cluster.mutating_version().await? } else { None };
        switches::set(self.cluster, &switches::of_installation(self.cluster, version), self.suspension).await?;
        Ok(())
    }

    fn attempts(&mut self) -> [&mut Attempts; 4] {
        [
            &mut self.filter_attempts,
            &mut self.backstop.attempts,
            &mut self.accounts.attempts,
            &mut self.injection.attempts,
        ]
    }

    fn version(&self) -> Checksums {
        Checksums {
            filters: self.filters.checksum.clone(),
            backstop: self.backstop.compiled.checksum.clone(),
            accounts: self.accounts.compiled.checksum.clone(),
            injection: self.injection.compiled.checksum.clone(),
        }
    }

    /// Puts the rules in force, as far as the suspension lets it.
    async fn switch(&mut self) {
        let rules = Arc::clone(&self.rules);
        let lowered = self.suspension.map(|each| Arc::new(Rules::new(each.lower(rules.policy.clone()))));
        // Suspended rules stay in place, to be resumed with no server. Native injection only stops confining.
        let injected = lowered.as_ref().filter(|_| self.suspension == Some(Suspension::Rejections)).unwrap_or(&rules);
        let backstop = Compiled::new(&rules);
        let accounts = Compiled::new(&rules);
        let injection = Compiled::new(injected);
        let mut between = self.version();
        let checksums = [
            (&mut between.backstop, &backstop.checksum),
            (&mut between.accounts, &accounts.checksum),
            (&mut between.injection, &injection.checksum),
        ];
        for (old, new) in checksums {
            if old != new {
                old.clear();
            }
        }
        if between != self.version() {
            self.lift_outdated(between).await;
        }
        self.filters = Filters::new(&rules);
        self.backstop.compiled = backstop;
        self.accounts.compiled = accounts;
        self.injection.compiled = injection;
        self.state.update(|old| old.with(lowered.unwrap_or(rules), Arc::clone(&old.nodes)));
        self.state.set_suspension(self.suspension.is_some(), self.suspension == Some(Suspension::All));
        self.attempts().into_iter().for_each(Attempts::start_over);
    }

    async fn lift_outdated(&mut self, version: Checksums) {
        self.backstop.lift_outdated(self.membership, &version).await;
        self.accounts.lift_outdated(self.membership, &version).await;
        self.injection.lift_outdated(self.membership, &version).await;
        sleep_until(self.backstop.lifting_until.max(self.accounts.lifting_until).max(self.injection.lifting_until))
            .await;
    }

    /// Returns whether all went well.
    async fn keep_filters(&mut self) -> bool {
        let (version, attempts) = (self.version(), &mut self.filter_attempts);
        let publish = async {
            let registration = Registration::read(self.cluster).await?;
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
