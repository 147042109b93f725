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
use crate::engine::pod::gitlab;
use crate::engine::pod::stored::StoredPod;
use crate::engine::rules::Subject;
use crate::engine::waiting::{Audience, Surroundings};
use crate::gitlab::failure::{self, Cause, Diagnosis, pod, waiting};
use crate::server::State;

const TASK: &str = "job-events";
/// Only jobs that wait or have failed are remembered.
const MAX_JOBS: usize = 10_000;
const MAX_QUEUED_EVENTS: usize = 1000;
const CONCURRENT_WRITES: usize = 8;

type WatchedPod = Projection<Option<Box<RawValue>>>;

#[derive(Default)]
struct Job {
    /// Its pool and its pod's creation, until it has started.
    waiting: Option<(String, u64)>,
    /// What is wrong with it now.
    cause: Option<&'static Cause>,
    told: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
enum News {
    /// It was there when the watch began.
    Listed,
    Changed,
    Gone,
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
        state.telemetry.metrics.queue.reset(None);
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
        let (pod, news) = match event {
            Event::Init => return self.unlisted.extend(self.jobs.drain()),
            Event::InitDone => return self.finish_list(),
            Event::InitApply(pod) => (pod, News::Listed),
            Event::Apply(pod) => (pod, News::Changed),
            Event::Delete(pod) => (pod, News::Gone),
        };
        let [spec, status] = [&pod.spec, &pod.status].map(|part| part.as_deref().map_or("{}", RawValue::get));
        let json = format!(r#"{{"metadata": {}, "spec": {spec}, "status": {status}}}"#, json!(pod.metadata));
        if let Ok(stored) = serde_json::from_str(&json) {
            self.observe_pod(&stored, news);
        }
    }

    fn finish_list(&mut self) {
        self.unlisted = HashMap::new();
        let waiting = self.jobs.iter().filter_map(|(uid, job)| Some((uid.clone(), job.waiting.clone()?)));
        self.state.telemetry.metrics.queue.reset(Some(waiting.collect()));
    }

    fn observe_pod(&mut self, stored: &StoredPod<'_>, news: News) {
        let is_gone = news == News::Gone;
        let snapshot = self.state.snapshot();
        let metrics = &self.state.telemetry.metrics;
        let uid = &*stored.metadata.uid;
        let subject = Subject::stored(&stored.metadata.namespace, stored.pod());
        let Some(pool) = snapshot.rules.pool_of_job(&subject) else { return metrics.queue.set(uid, None) };

        let known = self.jobs.remove(uid).or_else(|| self.unlisted.remove(uid));
        let is_leaving = is_gone || stored.is_being_deleted();
        if known.is_none() && news == News::Changed && stored.status.phase == "Pending" && !is_leaving {
            self.state.telemetry.recorder.note_appearance(stored);
        }
        let mut job = known.unwrap_or_default();
        if job.waiting.is_some() && stored.status.phase == "Running" {
            metrics.job_waited(&pool.name, unix_seconds().saturating_sub(stored.created()));
        }
        job.waiting = (stored.status.phase == "Pending" && !is_leaving).then(|| (pool.name.clone(), stored.created()));

        // A back-off hides the registry's answer.
        let is_vaguer = |found: &Diagnosis| {
            found.cause.is_symptom() && job.cause.is_some_and(|known| known.name() == found.cause.name())
        };
        let found = diagnose(stored, &snapshot).filter(|found| !is_vaguer(found));
        job.cause = found.as_ref().map(|found| found.cause).or(job.cause.filter(|cause| !is_past(cause, stored)));
        if let Some(found) = found.filter(|found| !job.told.contains(&&*found.cause.id)) {
            job.told.push(&found.cause.id);
            // With the queue full, the API server is too slow for the Event to arrive in time anyway.
            let _ = self.outbox.try_send(notice(stored, &found));
        }

        let is_kept = !is_gone && (job.cause.is_some() || job.waiting.is_some()) && self.jobs.len() < MAX_JOBS;
        metrics.queue.set(uid, job.waiting.clone().filter(|_| is_kept));
        match job.cause {
            Some(cause) if is_gone => metrics.job_failed(&pool.name, cause.name()),
            _ if is_kept => drop(self.jobs.insert(uid.to_owned(), job)),
            _ => {}
        }
    }
}

fn diagnose(stored: &StoredPod<'_>, snapshot: &Snapshot) -> Option<Diagnosis> {
    if !stored.spec.node_name.is_empty() {
        return pod::of_status(stored, &snapshot.nodes).filter(Diagnosis::is_sure);
    }
    // Until the scheduler has given up on it, nothing is wrong.
    waiting::by_scheduler(stored)?;
    let surroundings = Surroundings { nodes: &snapshot.nodes, usage: None, policy: Some(&snapshot.rules.policy) };
    Some(waiting::of_outlook(stored, surroundings, &surroundings.outlook(stored.pod()), Audience::Developer))
}

/// Between two tries of a pull, and while a pod is deleted, its status is clean although the job has not recovered.
fn is_past(cause: &Cause, stored: &StoredPod<'_>) -> bool {
    if cause.is_a_wait() {
        return !stored.spec.node_name.is_empty();
    }
    stored.status.phase == "Running" && !stored.has_failed() && !stored.is_being_deleted()
}

fn notice(stored: &StoredPod<'_>, found: &Diagnosis) -> Notice {
    let metadata = &stored.metadata;
    Notice {
        name: format!("runner-gate.{}.{}", found.cause.id.replace(['/', '_'], "-"), &*metadata.uid),
        about: events::pod(&metadata.namespace, &metadata.name, &metadata.uid),
        is_warning: true,
        reason: "JobCannotRun",
        message: failure::events::message(found),
    }
}
