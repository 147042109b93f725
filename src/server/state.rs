//! What the server's tasks share. Readers take a snapshot; writers replace it whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tokio::sync::watch;

use crate::engine::decide::Snapshot;
use crate::server::certs::Pair;
use crate::server::telemetry::Telemetry;

pub struct State {
    snapshot: watch::Sender<Arc<Snapshot>>,
    /// When the API server last vouched for each kind of fact.
    confirmed: watch::Sender<BTreeMap<&'static str, Instant>>,
    /// The tasks that have failed at least once.
    pub failed_tasks: watch::Sender<BTreeSet<&'static str>>,
    certificate: watch::Sender<Option<Pair>>,
    registered: AtomicBool,
    draining: AtomicBool,
    /// Pods are not sent to the webhook at all.
    switched_off: AtomicBool,
    pub telemetry: Telemetry,
}

impl State {
    pub fn new(snapshot: Snapshot, telemetry: Telemetry) -> Self {
        Self {
            confirmed: watch::Sender::default(),
            failed_tasks: watch::Sender::default(),
            snapshot: watch::Sender::new(Arc::new(snapshot)),
            certificate: watch::Sender::new(None),
            registered: AtomicBool::new(false),
            draining: AtomicBool::new(false),
            switched_off: AtomicBool::new(false),
            telemetry,
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        Arc::clone(&self.snapshot.borrow())
    }

    pub fn update(&self, change: impl FnOnce(&Snapshot) -> Snapshot) {
        self.snapshot.send_modify(|snapshot| *snapshot = Arc::new(change(snapshot)));
    }

    pub fn confirm(&self, facts: &'static str) {
        self.confirmed.send_modify(|confirmed| _ = confirmed.insert(facts, Instant::now()));
    }

    /// Renders the metrics, with the age of each kind of fact as of now.
    pub fn metrics(&self) -> Result<String, std::fmt::Error> {
        self.telemetry.metrics.encode(&self.snapshot().rules.policy, &self.confirmed.borrow())
    }

    pub fn certificate(&self) -> Option<Pair> {
        self.certificate.borrow().clone()
    }

    pub fn set_certificate(&self, pair: Pair) {
        let expiry = pair.not_after.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        self.telemetry.metrics.certificate_expiry.set(expiry.as_secs().try_into().unwrap_or(i64::MAX));
        tracing::info!(expires = %humantime::format_rfc3339_seconds(pair.not_after), "serving a new certificate");
        self.certificate.send_replace(Some(pair));
    }

    /// The first attempt to publish the filters is over, whether or not it worked.
    pub fn set_registered(&self) {
        self.registered.store(true, Ordering::Release);
    }

    pub fn set_suspension(&self, is_suspended: bool, is_switched_off: bool) {
        self.telemetry.metrics.suspended.set(is_suspended.into());
        self.switched_off.store(is_switched_off, Ordering::Release);
    }

    /// Whether every pod that the policy concerns is being sent here, as far as we know.
    pub fn sees_pods(&self) -> bool {
        (self.unready().is_none() || self.is_draining())
            && self.telemetry.metrics.is_reachable()
            && !self.switched_off.load(Ordering::Acquire)
    }

    pub fn set_draining(&self) {
        self.draining.store(true, Ordering::Release);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Acquire)
    }

    /// Why the server should get no traffic. Losing the API server later is no reason: old facts beat none.
    pub fn unready(&self) -> Option<&'static str> {
        let lacks = |facts: &str| !self.confirmed.borrow().contains_key(facts);
        // The right to read namespaces is optional, so one failed attempt is enough.
        let awaits_namespaces = lacks("namespaces") && !self.failed_tasks.borrow().contains("namespaces");
        let reasons = [
            (self.is_draining(), "shutting down"),
            (lacks("nodes"), "waiting for the list of nodes"),
            (lacks("accounts"), "waiting for the list of service accounts"),
            (awaits_namespaces, "waiting for the list of namespaces"),
            (self.certificate.borrow().is_none(), "waiting for a certificate that the webhook configurations trust"),
            (!self.registered.load(Ordering::Acquire), "publishing the webhooks' filters"),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }
}
