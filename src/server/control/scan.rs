//! Scans again and again, and reports each finding once.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Context;
use strum::VariantArray;
use tokio::sync::watch;
use tokio::time::sleep;

use super::events::{self, Notice};
use super::membership::Replicas;
use super::retry::Retry;
use crate::cluster::scan::{Finding, scan};
use crate::cluster::{Cluster, within};
use crate::engine::decide::stored::Violation;
use crate::server::State;

/// The rest wait for the next scan, so that a first installation does not flood the cluster.
const EVENTS_PER_SCAN: usize = 50;
const SCAN_TIMEOUT: Duration = Duration::from_secs(600);

pub async fn repeat(
    cluster: &Cluster,
    state: &State,
    interval: Duration,
    mut replicas: watch::Receiver<Option<Replicas>>,
) {
    let retry = Retry::new(state, "scan");
    let mut reported = HashSet::new();
    while state.unready().is_some() {
        sleep(Duration::from_millis(500)).await;
    }
    // Listing every pod is the costliest thing that we ask of the API server, so one replica does it for all.
    let is_our_turn = |replicas: &Option<Replicas>| replicas.as_ref().is_none_or(|replicas| replicas.are_we_oldest);
    loop {
        if !is_our_turn(&replicas.borrow()) {
            state.telemetry.metrics.forget_scan();
            let _ = replicas.wait_for(|replicas| replicas.is_some() && is_our_turn(replicas)).await;
        }
        if let Err(error) = within(SCAN_TIMEOUT, scan_and_report(cluster, state, &mut reported)).await {
            retry.report(&error);
        }
        sleep(interval).await;
    }
}

async fn scan_and_report(cluster: &Cluster, state: &State, reported: &mut HashSet<String>) -> anyhow::Result<()> {
    let mut findings = scan(cluster, &state.snapshot()).await?.findings;
    findings.retain(|finding| !finding.is_expected());
    for &kind in Violation::VARIANTS {
        state.telemetry.metrics.scan_found(kind, findings.iter().filter(|finding| finding.kind == kind).count());
    }
    let current: HashSet<String> = findings.iter().map(Finding::event_name).collect();
    reported.retain(|name| current.contains(name));
    findings.retain(|finding| !reported.contains(&finding.event_name()));

    let mut result = Ok(());
    for finding in findings.iter().take(EVENTS_PER_SCAN) {
        let Finding { namespace, name, uid, .. } = finding;
        let (reason, message) = finding.in_words();
        let about = events::pod(namespace, name, uid);
        let notice = Notice { name: finding.event_name(), about, is_warning: true, reason, message: message.clone() };
        match cluster.notify(notice).await {
            Ok(()) => {
                tracing::warn!(reason, namespace, name, "{message}");
                reported.insert(finding.event_name());
            }
            // A namespace that is being deleted takes no Events, and must not hold up the others.
            Err(error) => result = Err(error).context("cannot create an Event"),
        }
    }
    result
}

impl Finding {
    /// The Event's reason and message.
    fn in_words(&self) -> (&'static str, String) {
        let Self { node, pool, .. } = self;
        match self.kind {
            Violation::Stray => (
                "StrayPod",
                format!(
                    "This pod is on node {node}, which pool \"{pool}\" reserves for CI jobs. Delete it to move it."
                ),
            ),
            Violation::Unconfined => (
                "JobNotConfined",
                format!("This job runs on node {node}, although pool \"{pool}\" confines it to the pool's nodes."),
            ),
            Violation::Uninjected => (
                "JobNotInjected",
                format!("This job of pool \"{pool}\" was created while runner-gate's webhook was not injecting."),
            ),
        }
    }

    fn event_name(&self) -> String {
        format!("runner-gate.{}.{}", self.kind.as_ref(), self.uid)
    }
}
