//! Finds what got past the webhook: before it was installed, or while it was down.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::ObjectReference;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::Cluster;
use super::events::{Notice, reference};
use super::retry::Retry;
use crate::decide::Gate;
use crate::decide::stored::{self, Lapse};
use crate::policy::Mode;
use crate::state::State;

/// The rest wait for the next scan, so that a first installation does not flood the cluster.
const EVENTS_PER_SCAN: usize = 50;
const SCAN_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Serialize)]
pub struct Report {
    pub scanned: usize,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Lapse,
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub pool: String,
    pub mode: Mode,
    #[serde(skip)]
    uid: String,
}

pub async fn scan(cluster: &Cluster, gate: &Gate, progress: impl FnMut(usize)) -> anyhow::Result<Report> {
    let mut findings = Vec::new();
    let visit = |stored: &super::pods::StoredPod<'_>| {
        let metadata = &stored.metadata;
        let lapses =
            if stored.has_ended() { Vec::new() } else { stored::lapses(gate, &metadata.namespace, stored.pod()) };
        findings.extend(lapses.into_iter().map(|(kind, pool)| Finding {
            kind,
            namespace: metadata.namespace.to_string(),
            name: metadata.name.to_string(),
            node: stored.spec.node_name.to_string(),
            pool: pool.name.clone(),
            mode: pool.mode,
            uid: metadata.uid.to_string(),
        }));
    };
    let scanned = cluster.each_pod(visit, progress).await?;
    Ok(Report { scanned, findings })
}

pub async fn repeat(cluster: Cluster, state: Arc<State>, interval: Duration) {
    let retry = Retry::new(&state, "scan");
    let mut reported = HashSet::new();
    while state.unready().is_some() {
        sleep(Duration::from_millis(500)).await;
    }
    loop {
        let result = timeout(SCAN_TIMEOUT, scan_and_report(&cluster, &state, &mut reported)).await;
        if let Err(error) = result.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            retry.report(&error);
        }
        sleep(interval).await;
    }
}

async fn scan_and_report(cluster: &Cluster, state: &State, reported: &mut HashSet<String>) -> anyhow::Result<()> {
    let mut findings = scan(cluster, &state.gate(), |_| {}).await?.findings;
    // Audit mode leaves every job as it is, on purpose.
    findings.retain(|finding| finding.kind == Lapse::Stray || finding.mode != Mode::Audit);
    for kind in [Lapse::Stray, Lapse::Uninjected] {
        state.telemetry.metrics.scan_found(kind, findings.iter().filter(|finding| finding.kind == kind).count());
    }
    let current: HashSet<String> = findings.iter().map(Finding::event_name).collect();
    reported.retain(|name| current.contains(name));
    findings.retain(|finding| !reported.contains(&finding.event_name()));

    let mut result = Ok(());
    for finding in findings.iter().take(EVENTS_PER_SCAN) {
        let Finding { namespace, name, node, pool, uid, .. } = finding;
        let (reason, message) = match finding.kind {
            Lapse::Stray => (
                "StrayPod",
                format!(
                    "This pod is on node {node}, which pool \"{pool}\" reserves for CI jobs. Delete it to move it."
                ),
            ),
            Lapse::Uninjected => (
                "JobNotInjected",
                format!("This job of pool \"{pool}\" was created while runner-gate was not injecting."),
            ),
        };
        let about = ObjectReference { uid: Some(uid.clone()), ..reference("v1", "Pod", namespace, name) };
        match cluster
            .notify(Notice { name: finding.event_name(), about, is_warning: true, reason, message: &message })
            .await
        {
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
    fn event_name(&self) -> String {
        format!("runner-gate.{}.{}", self.kind.as_str(), self.uid)
    }
}
