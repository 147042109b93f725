//! Finds what got past the webhook: before it was installed, or while it was down.

use serde::Serialize;

use super::client::Cluster;
use crate::engine::decide::Snapshot;
use crate::engine::decide::stored::{self, Violation};
use crate::engine::pod::stored::StoredPod;
use crate::engine::policy::Mode;
use crate::engine::rules::Action;

#[derive(Debug, Serialize)]
pub struct Report {
    pub scanned: usize,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Violation,
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub pool: String,
    pub mode: Mode,
    #[serde(skip)]
    pub uid: String,
}

impl Finding {
    /// Audit mode leaves every job as it is, on purpose.
    pub fn is_expected(&self) -> bool {
        self.kind == Violation::Uninjected && !Action::Inject.is_taken_in(self.mode)
    }
}

pub async fn scan(cluster: &Cluster, snapshot: &Snapshot) -> anyhow::Result<Report> {
    let (mut scanned, mut findings) = (0, Vec::new());
    let visit = |stored: &StoredPod<'_>| {
        scanned += 1;
        let metadata = &stored.metadata;
        let violations = if stored.has_ended() {
            Vec::new()
        } else {
            stored::violations(snapshot, &metadata.namespace, stored.pod())
        };
        findings.extend(violations.into_iter().map(|(kind, pool)| Finding {
            kind,
            namespace: metadata.namespace.to_string(),
            name: metadata.name.to_string(),
            node: stored.spec.node_name.to_string(),
            pool: pool.name.clone(),
            mode: pool.mode,
            uid: metadata.uid.to_string(),
        }));
    };
    cluster.each_pod(Default::default(), visit).await?;
    Ok(Report { scanned, findings })
}
