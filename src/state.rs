//! What the server's tasks share. Readers take a snapshot; writers replace it whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;

use crate::certs::Pair;
use crate::decide::{Accounts, Gate, KnownAccounts, Nodes};
use crate::policy::Policy;
use crate::telemetry::Telemetry;

pub struct State {
    gate: watch::Sender<Arc<Gate>>,
    policy: watch::Sender<Arc<Policy>>,
    certificate: watch::Sender<Option<Pair>>,
    nodes_synced: AtomicBool,
    registered: AtomicBool,
    draining: AtomicBool,
    pub telemetry: Telemetry,
}

impl State {
    pub fn new(policy: Policy, telemetry: Telemetry) -> Self {
        let policy = Arc::new(policy);
        Self {
            gate: watch::Sender::new(Arc::new(Gate::new(Arc::clone(&policy), Arc::default(), KnownAccounts::NotYet))),
            policy: watch::Sender::new(policy),
            certificate: watch::Sender::new(None),
            nodes_synced: AtomicBool::new(false),
            registered: AtomicBool::new(false),
            draining: AtomicBool::new(false),
            telemetry,
        }
    }

    pub fn gate(&self) -> Arc<Gate> {
        Arc::clone(&self.gate.borrow())
    }

    pub fn policies(&self) -> watch::Receiver<Arc<Policy>> {
        self.policy.subscribe()
    }

    pub fn set_policy(&self, policy: Policy) {
        let policy = Arc::new(policy);
        self.gate.send_modify(|gate| {
            *gate = Arc::new(Gate::new(Arc::clone(&policy), Arc::clone(&gate.nodes), gate.accounts.clone()))
        });
        self.policy.send_replace(policy);
    }

    pub fn set_nodes(&self, nodes: Arc<Nodes>) {
        self.gate
            .send_modify(|gate| *gate = Arc::new(Gate::new(Arc::clone(&gate.policy), nodes, gate.accounts.clone())));
        self.nodes_synced.store(true, Ordering::Release);
    }

    pub fn set_accounts(&self, accounts: Arc<Accounts>) {
        self.gate.send_modify(|gate| Arc::make_mut(gate).accounts = KnownAccounts::Listed(accounts));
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

    pub fn set_draining(&self) {
        self.draining.store(true, Ordering::Release);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Acquire)
    }

    /// Why the server should get no traffic. Losing the API server later is no reason: old facts beat none.
    pub fn unready(&self) -> Option<&'static str> {
        let reasons = [
            (self.is_draining(), "shutting down"),
            (!self.nodes_synced.load(Ordering::Acquire), "waiting for the list of nodes"),
            (matches!(self.gate.borrow().accounts, KnownAccounts::NotYet), "waiting for the list of service accounts"),
            (self.certificate.borrow().is_none(), "waiting for a certificate that the webhook configurations trust"),
            (!self.registered.load(Ordering::Acquire), "publishing the webhooks' filters"),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }
}
