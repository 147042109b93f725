//! Watches job pods, and tells each why it cannot start or was killed. The runner prints that Event in the job's log.

use std::collections::HashMap;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ApiResource;
use kube::runtime::watcher::{Config, Event};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, watch};

use super::events::{self, Notice};
use super::follow::follow;
use super::membership::Replicas;
use super::retry::Retry;
use crate::cluster::{ApiError, Cluster, Projection, unix_seconds};
use crate::engine::decide::Snapshot;
use crate::engine::decide::scheduling::fit;
use crate::engine::pod::stored::StoredPod;
use crate::engine::pod::{POOL_LABEL, gitlab};
use crate::engine::rules::Subject;
use crate::gitlab::failure::{Cause, Diagnosis, pod};
use crate::server::State;

const TASK: &str = "job-events";
/// Only jobs that wait or have failed are remembered.
const MAX_JOBS: usize = 10_000;
const MAX_QUEUED_EVENTS: usize = 1000;
const CONCURRENT_WRITES: usize = 8;
/// Kubernetes' limit for an Event's message.
const MAX_MESSAGE_BYTES: usize = 1024;

type WatchedPod = Projection<Option<Box<RawValue>>>;

#[derive(Default)]
struct Job {
    is_waiting: bool,
    /// What is wrong with it now.
    cause: Option<&'static Cause>,
    told: Vec<&'static str>,
}

struct JobWatcher<'a> {
    state: &'a State,
    /// The key is the pod's uid.
    jobs: HashMap<String, Job>,
    /// The jobs from before a new list. Those that it does not hold are gone.
    unlisted: HashMap<String, Job>,
    outbox: mpsc::Sender<Notice>,
}

pub async fn run(cluster: &Cluster, state: &State, mut replicas: watch::Receiver<Option<Replicas>>) {
    let mut retry = Retry::new(state, TASK);
    let missing = loop {
        if let Some(missing) = retry.attempt(missing_right(cluster)).await {
            break missing;
        }
    };
    if let Some(right) = missing {
        tracing::warn!("job Events are off, for lack of the right to {right}; upgrade the chart and restart");
        return std::future::pending().await;
    }
    loop {
        let _ = replicas.wait_for(|replicas| replicas.as_ref().is_some_and(|it| it.are_we_oldest)).await;
        tokio::select! {
            _ = replicas.wait_for(|replicas| replicas.as_ref().is_some_and(|it| !it.are_we_oldest)) => {}
            () = watch_jobs(cluster, state) => {}
        }
    }
}

async fn missing_right(cluster: &Cluster) -> anyhow::Result<Option<String>> {
    for (verb, resource) in [("list", "pods"), ("watch", "pods"), ("create", "events")] {
        if !cluster.is_allowed(None, verb, resource, "").await? {
            return Ok(Some(format!("{verb} {resource}")));
        }
    }
    Ok(None)
}

async fn watch_jobs(cluster: &Cluster, state: &State) {
    state.snapshot().rules.policy.pools.iter().for_each(|pool| state.telemetry.metrics.expect_jobs(&pool.name));
    let (outbox, mut queued) = mpsc::channel(MAX_QUEUED_EVENTS);
    let mut watcher = JobWatcher { state, jobs: HashMap::new(), unlisted: HashMap::new(), outbox };
    let config = Config::default().timeout(30).page_size(20).labels(gitlab::NAME_LABEL);
    let observe = |news: Vec<Event<WatchedPod>>| news.into_iter().for_each(|event| watcher.observe(event));
    let errors = Retry::new(state, TASK);
    let send =
        stream::poll_fn(|context| queued.poll_recv(context)).for_each_concurrent(CONCURRENT_WRITES, async |notice| {
            match cluster.notify(notice).await {
                // A namespace that is being deleted takes no Events.
                Ok(()) | Err(ApiError::Refused { code: 403 | 404, .. }) => {}
                Err(error) => errors.report(&error.into()),
            }
        });
    tokio::join!(follow(cluster, ApiResource::erase::<Pod>(&()), None, config, Retry::new(state, TASK), observe), send);
}

impl JobWatcher<'_> {
    fn observe(&mut self, event: Event<WatchedPod>) {
        let (pod, is_gone) = match event {
            Event::Init => return self.unlisted.extend(self.jobs.drain()),
            Event::InitDone => return self.unlisted = HashMap::new(),
            Event::InitApply(pod) | Event::Apply(pod) => (pod, false),
            Event::Delete(pod) => (pod, true),
        };
        let [spec, status] = [&pod.spec, &pod.status].map(|part| part.as_deref().map_or("{}", RawValue::get));
        let json = format!(r#"{{"metadata": {}, "spec": {spec}, "status": {status}}}"#, json!(pod.metadata));
        if let Ok(stored) = serde_json::from_str(&json) {
            self.observe_pod(&stored, is_gone);
        }
    }

    fn observe_pod(&mut self, stored: &StoredPod<'_>, is_gone: bool) {
        let (snapshot, uid, metrics) = (self.state.snapshot(), &*stored.metadata.uid, &self.state.telemetry.metrics);
        let subject = Subject::stored(&stored.metadata.namespace, stored.pod());
        let pools = snapshot.rules.pools().filter(|(_, rules)| rules.roles.job.holds(&subject)).map(|(pool, _)| pool);
        let Some(pool) = pools.min_by_key(|pool| stored.pod().label(POOL_LABEL) != Some(&pool.name)) else { return };

        let mut job = self.jobs.remove(uid).or_else(|| self.unlisted.remove(uid)).unwrap_or_default();
        let phase = &*stored.status.phase;
        if job.is_waiting && phase == "Running" {
            let created =
                stored.metadata.creation_timestamp.parse().map_or(0, |time: jiff::Timestamp| time.as_second());
            metrics.job_waited(&pool.name, unix_seconds().saturating_sub(created.unsigned_abs()));
        }
        job.is_waiting = phase == "Pending";
        let found =
            pod::of_status(stored, &snapshot.nodes).filter(|found| found.is_sure || stored.spec.node_name.is_empty());
        // A back-off hides the registry's answer, and the pod's deletion hides any cause.
        let found = found.filter(|found| {
            !found.cause.is_symptom() || job.cause.is_none_or(|known| known.name() != found.cause.name())
        });
        let has_recovered = !stored.has_failed() && !stored.spec.node_name.is_empty() && !is_gone;
        job.cause = found.as_ref().map(|found| found.cause).or(job.cause.filter(|_| !has_recovered));
        if let Some(found) = found.filter(|found| !job.told.contains(&&*found.cause.id)) {
            job.told.push(&found.cause.id);
            // With the queue full, the API server is too slow for the Event to arrive in time anyway.
            let _ = self.outbox.try_send(notice(stored, &found, &snapshot));
        }
        match job.cause {
            Some(cause) if is_gone => metrics.job_failed(&pool.name, cause.name()),
            _ if is_gone || (job.cause.is_none() && !job.is_waiting) || self.jobs.len() >= MAX_JOBS => {}
            _ => drop(self.jobs.insert(uid.to_owned(), job)),
        }
    }
}

fn notice(stored: &StoredPod<'_>, found: &Diagnosis, snapshot: &Snapshot) -> Notice {
    let Diagnosis { cause, details, .. } = found;
    // The runner prints every Warning if the job fails later, for whatever reason.
    let is_waiting = stored.spec.node_name.is_empty();
    let mut message =
        format!("runner-gate{}: {}", if is_waiting { " (while the job waited for a node)" } else { "" }, cause.says);
    if is_waiting {
        let obstacles = fit(&stored.spec, &snapshot.nodes).ruled_out.into_keys();
        let ours = obstacles.filter(|obstacle| pod::is_by_policy(obstacle, stored.pod(), Some(&snapshot.rules.policy)));
        message.extend(
            ours.map(|obstacle| format!(" runner-gate's policy adds the {obstacle}, which rules out other nodes.")),
        );
    }
    message += &format!(" {}", cause.remedy());
    if !details.is_empty() {
        message += &format!(" ({})", details.join(", "));
    }
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    let metadata = &stored.metadata;
    Notice {
        name: format!("runner-gate.{}.{}", cause.id.replace(['/', '_'], "-"), &*metadata.uid),
        about: events::pod(&metadata.namespace, &metadata.name, &metadata.uid),
        is_warning: true,
        reason: "JobCannotRun",
        message,
    }
}
