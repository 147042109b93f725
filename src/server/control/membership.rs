//! Which replicas are alive, and which rules each of them serves.
//!
//! Each keeps one annotation on a Lease ticking. A peer is dead when its annotation has stood still by our own
//! clock, so the nodes' clocks need not agree.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use super::apply::create_empty;
use super::retry::Retry;
use crate::cluster::{ApiError, Cluster, Installation, unix_seconds, within};

const PREFIX: &str = "runner-gate/replica-";
const BEHIND: &str = "ledgerIsBehind";
const BLIND: &str = "isBlind";
const SUSPENSION: &str = "suspensionRecord";
const BEAT: Duration = Duration::from_secs(3);
const DEAD_AFTER: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Checksums of what one policy compiles to.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Checksums {
    pub filters: String,
    /// These three are empty while the replica is between two policies.
    pub backstop: String,
    pub accounts: String,
    pub injection: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replicas {
    /// What each live replica serves, this one included.
    pub versions: BTreeSet<Checksums>,
    pub ids: BTreeSet<String>,
    pub are_we_oldest: bool,
}

/// What a replica tells `report` of itself.
#[derive(Clone, Copy, Default)]
pub struct Health {
    /// It cannot write the ledger.
    pub is_behind: bool,
    /// Pods are not reaching it.
    pub is_blind: bool,
}

pub struct Membership<'a> {
    pub cluster: &'a Cluster,
    /// This replica's annotation. An older replica's key sorts first.
    pub key: String,
    pub health: Cell<Health>,
    /// The version of the last record of a suspension that this replica has put wholly in force.
    pub suspension_record: RefCell<String>,
    lease_state: Mutex<LeaseState>,
    /// `None` while the Lease cannot be reached.
    pub replicas: watch::Sender<Option<Replicas>>,
}

#[derive(Default)]
struct LeaseState {
    /// `None` before the first announcement.
    own: Option<Checksums>,
    beats: u64,
    /// Each annotation, and since when it has had that value.
    seen: BTreeMap<String, (String, Instant)>,
    /// The annotations of dead replicas, which the next beat removes.
    dead: Vec<String>,
}

impl<'a> Membership<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        Self {
            cluster,
            key: format!("{PREFIX}{started:x}"),
            health: Cell::default(),
            suspension_record: RefCell::default(),
            lease_state: Mutex::default(),
            replicas: watch::Sender::new(None),
        }
    }

    /// Says what we serve, and returns who is alive as of now.
    pub async fn announce(&self, version: Checksums) -> anyhow::Result<Replicas> {
        let mut lease_state = self.lease_state.lock().await;
        lease_state.own = Some(version);
        self.call(&mut lease_state).await
    }

    /// Who is alive as of now.
    pub async fn refresh(&self) -> anyhow::Result<Replicas> {
        self.call(&mut *self.lease_state.lock().await).await
    }

    pub async fn keep_beating(&self, mut retry: Retry) {
        loop {
            sleep(BEAT).await;
            let mut lease_state = self.lease_state.lock().await;
            if lease_state.own.is_some() {
                match self.call(&mut lease_state).await {
                    Ok(_) => retry.succeeded(),
                    Err(error) => retry.report(&error),
                }
            }
        }
    }

    /// Spares the others the wait for our silence.
    pub async fn leave(&self) {
        let _ = timeout(Duration::from_secs(1), self.annotate(json!({&self.key: null}))).await;
    }

    async fn call(&self, lease_state: &mut LeaseState) -> anyhow::Result<Replicas> {
        let called = within(CALL_TIMEOUT, self.exchange(lease_state)).await;
        if called.is_err() {
            // Whatever kept us from the Lease may have kept the others from it.
            lease_state.seen.values_mut().for_each(|(_, since)| *since = Instant::now());
        }
        let replicas = called.as_ref().ok().cloned();
        self.replicas.send_if_modified(|known| std::mem::replace(known, replicas.clone()) != replicas);
        called.with_context(|| format!("cannot renew Lease {}", self.cluster.installation.name))
    }

    async fn exchange(&self, lease_state: &mut LeaseState) -> anyhow::Result<Replicas> {
        lease_state.beats += 1;
        let is_dead = |since: &Instant| since.elapsed() > DEAD_AFTER;
        // A replica that was only slow writes its annotation again.
        let mut changes: Value = lease_state.dead.drain(..).map(|key| (key, Value::Null)).collect();
        let mut own = json!(lease_state.own);
        own["beat"] = json!(lease_state.beats);
        own[BEHIND] = json!(self.health.get().is_behind);
        own[BLIND] = json!(self.health.get().is_blind);
        own[SUSPENSION] = json!(*self.suspension_record.borrow());
        changes[&self.key] = json!(own.to_string());
        let lease = match self.annotate(changes.clone()).await {
            Err(ApiError::Refused { code: 404, .. }) => {
                let Installation { name, namespace } = &self.cluster.installation;
                create_empty::<Lease>(self.cluster, &self.cluster.within(namespace), name).await?;
                self.annotate(changes).await?
            }
            lease => lease?,
        };
        let entries = lease.annotations().iter().filter(|(key, _)| key.starts_with(PREFIX)).map(|(key, value)| {
            let unchanged = lease_state.seen.get(key).filter(|(earlier, _)| earlier == value);
            (key.clone(), (value.clone(), unchanged.map_or_else(Instant::now, |(_, since)| *since)))
        });
        lease_state.seen = entries.collect();
        lease_state.dead =
            lease_state.seen.iter().filter(|(_, (_, since))| is_dead(since)).map(|(key, _)| key.clone()).collect();
        let alive = || lease_state.seen.iter().filter(|(_, (_, since))| !is_dead(since));
        Ok(Replicas {
            versions: alive().map(|(_, (value, _))| serde_json::from_str(value).unwrap_or_default()).collect(),
            ids: alive().map(|(key, _)| key.clone()).collect(),
            are_we_oldest: alive().next().is_none_or(|(key, _)| *key == self.key),
        })
    }

    async fn annotate(&self, annotations: Value) -> Result<Lease, ApiError> {
        let Installation { name, namespace } = &self.cluster.installation;
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        Ok(self.cluster.within(namespace).patch(name, &PatchParams::default(), &patch).await?)
    }
}

/// For a command: the replicas on the Lease.
pub async fn listed(cluster: &Cluster) -> Result<BTreeMap<String, Health>, ApiError> {
    let health = |entry: &Value| Health { is_behind: entry[BEHIND] == true, is_blind: entry[BLIND] == true };
    Ok(entries(cluster).await?.into_iter().map(|(key, entry)| (key, health(&entry))).collect())
}

/// For a command that waits for the replicas: each one's entry, and since when it has stood still.
#[derive(Default)]
pub struct Confirmations(BTreeMap<String, (Value, Instant)>);

impl Confirmations {
    /// How many replicas may be alive, and do not go by this version of the suspension's record.
    pub async fn lagging(&mut self, cluster: &Cluster, version: &str) -> Result<usize, ApiError> {
        let mut lagging = 0;
        for (key, entry) in entries(cluster).await? {
            let since = self
                .0
                .get(&key)
                .filter(|(earlier, _)| *earlier == entry)
                .map_or_else(Instant::now, |(_, since)| *since);
            lagging += usize::from(entry[SUSPENSION] != version && since.elapsed() <= DEAD_AFTER);
            self.0.insert(key, (entry, since));
        }
        Ok(lagging)
    }
}

/// Empty if no replica has renewed the Lease lately.
async fn entries(cluster: &Cluster) -> Result<BTreeMap<String, Value>, ApiError> {
    let installation = &cluster.installation;
    let lease = cluster.within::<Lease>(&installation.namespace).get_opt(&installation.name).await?.unwrap_or_default();
    let renewals = lease.managed_fields().iter().filter_map(|entry| entry.time.as_ref());
    let is_fresh =
        renewals.map(|time| time.0.as_second().unsigned_abs()).any(|time| unix_seconds().saturating_sub(time) < 60);
    let entries = lease.annotations().iter().filter(|(key, _)| is_fresh && key.starts_with(PREFIX));
    Ok(entries.map(|(key, value)| (key.clone(), serde_json::from_str(value).unwrap_or_default())).collect())
}
