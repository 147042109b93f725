//! Adds this replica's news to the ledger's ConfigMap. Whatever goes wrong here, no review waits for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::apply::create_empty;
use super::membership::{Health, Membership};
use super::retry::Retry;
use crate::cluster::{ApiError, Cluster, installed, unix_seconds, within};
use crate::engine::rules::Rules;
use crate::server::State;
use crate::server::ledger::{Batch, HEARTBEAT_SECONDS, KEY, Ledger, Unreadable, scope};

const TICK: Duration = Duration::from_secs(1);
/// A longer pause between ticks means that the process stood still.
const MAX_PAUSE_SECONDS: u64 = 30;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct LedgerWriter<'a> {
    cluster: &'a Cluster,
    state: &'a State,
    membership: &'a Membership<'a>,
    retry: Retry,
    news: Mutex<Unwritten>,
}

#[derive(Default)]
struct Unwritten {
    watched: Vec<[u64; 2]>,
    /// When it last found itself watching, unless it has been blind since.
    last_tick: Option<u64>,
    /// Kept as it is until a write is known to have worked.
    unsent: Option<Batch>,
    /// The policy and the replicas at the last tick.
    rules: Option<Arc<Rules>>,
    replicas: BTreeSet<String>,
    marks: BTreeMap<String, u64>,
    /// The exemptions that were in force at any time since the last batch.
    exemptions: BTreeSet<String>,
    has_changed: bool,
    is_last: bool,
}

impl<'a> LedgerWriter<'a> {
    pub fn new(cluster: &'a Cluster, state: &'a State, membership: &'a Membership<'a>) -> Self {
        state.telemetry.recorder.start();
        Self { cluster, retry: Retry::new(state, "ledger"), state, membership, news: Mutex::default() }
    }

    pub async fn keep_writing(&self, interval: Duration) {
        let (mut tried, mut written) = (Instant::now(), None::<Instant>);
        loop {
            sleep(TICK.min(interval)).await;
            let news = &mut *self.news.lock().await;
            self.tick(news);
            let is_due = written.is_none_or(|when| when.elapsed().as_secs() >= HEARTBEAT_SECONDS);
            let has_news = news.unsent.is_some() || !self.state.telemetry.recorder.is_empty();
            if tried.elapsed() >= interval && (has_news || ((is_due || news.has_changed) && !news.watched.is_empty())) {
                tried = Instant::now();
                written = self.write(news).await.then_some(tried).or(written);
            }
        }
    }

    /// Makes the last write at shutdown, once [`Self::keep_writing`] has been stopped.
    pub async fn flush(&self) {
        let news = &mut *self.news.lock().await;
        self.tick(news);
        if news.unsent.is_none() || self.write(news).await {
            news.is_last = true;
            self.write(news).await;
        }
    }

    fn tick(&self, news: &mut Unwritten) {
        let now = unix_seconds();
        let is_watching = self.state.sees_pods();
        self.membership.health.update(|health| Health { is_blind: !is_watching, ..health });
        let before = std::mem::replace(&mut news.last_tick, is_watching.then_some(now));
        let from = before.filter(|before| is_watching && (*before..=before + MAX_PAUSE_SECONDS).contains(&now));
        match (from, news.watched.last_mut()) {
            (Some(from), Some([_, end])) if *end == from => *end = now,
            (Some(from), _) => news.watched.push([from, now]),
            (None, _) => {}
        }
        let replicas = self.membership.replicas.borrow().as_ref().map(|replicas| replicas.ids.clone());
        news.has_changed |= replicas.is_some_and(|ids| std::mem::replace(&mut news.replicas, ids) != news.replicas);

        let rules = Arc::clone(&self.state.snapshot().rules);
        if news.rules.as_ref().is_none_or(|known| !Arc::ptr_eq(known, &rules)) {
            let added = if news.rules.is_some() { now } else { 0 };
            let marks = rules.policy.pools.iter().flat_map(|pool| scope::marks(&rules.policy, pool));
            news.marks = marks.map(|mark| (mark.clone(), news.marks.get(&mark).copied().unwrap_or(added))).collect();
            news.exemptions.extend(scope::exemptions(&rules.policy));
            (news.rules, news.has_changed) = (Some(rules), true);
        }
    }

    /// Returns whether it worked.
    async fn write(&self, news: &mut Unwritten) -> bool {
        // The webhooks' own selector hides pods as an exemption does, and can change with no new policy.
        let uncalled = timeout(WRITE_TIMEOUT, installed::uncalled_namespaces(self.cluster)).await.unwrap_or_default();
        let batch = news.unsent.get_or_insert_with(|| {
            news.has_changed = false;
            let in_force = scope::exemptions(&self.state.snapshot().rules.policy.clone().excluding(uncalled));
            news.exemptions.extend(in_force.iter().cloned());
            Batch {
                id: format!("{:x}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()),
                time: unix_seconds(),
                writer: self.membership.key.clone(),
                is_last: news.is_last,
                watched: std::mem::take(&mut news.watched),
                marks: news.marks.clone(),
                exemptions: std::mem::replace(&mut news.exemptions, in_force),
                ..self.state.telemetry.recorder.take()
            }
        });
        let until_no_conflict = async {
            loop {
                match self.add(batch).await {
                    Err(error) if error.downcast_ref().is_some_and(ApiError::is_conflict) => {}
                    result => return result,
                }
            }
        };
        match within(WRITE_TIMEOUT, until_no_conflict).await.context("cannot write the ledger") {
            Ok(()) => news.unsent = None,
            Err(error) => self.retry.report(&error),
        }
        self.membership.health.update(|health| Health { is_behind: news.unsent.is_some(), ..health });
        news.unsent.is_none()
    }

    async fn add(&self, batch: &Batch) -> anyhow::Result<()> {
        let name = self.cluster.installation.child("ledger");
        let api = self.cluster.within::<ConfigMap>(&self.cluster.installation.namespace);
        let stored = match api.get_opt(&name).await.map_err(ApiError::from)? {
            Some(stored) => stored,
            None => create_empty(self.cluster, &api, &name).await?,
        };
        let mut ledger = match stored.data.as_ref().and_then(|data| data.get(KEY)).map(|json| Ledger::parse(json)) {
            Some(Err(error @ Unreadable::Corrupt)) => {
                self.retry.report(&anyhow!("starting a new ledger: {error}"));
                Ledger::default()
            }
            parsed => parsed.transpose()?.unwrap_or_default(),
        };
        ledger.add(batch);
        // Without the Lease, the next write makes up for this.
        if let Ok(replicas) = self.membership.refresh().await {
            ledger.note_replicas(&replicas.ids, unix_seconds());
        }
        let version = stored.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version}, "data": {KEY: serde_json::to_string(&ledger)?}});
        api.patch_metadata(&name, &PatchParams::default(), &Patch::Merge(patch)).await.map_err(ApiError::from)?;
        Ok(())
    }
}
