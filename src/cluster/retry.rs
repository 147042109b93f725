//! How background tasks fail: loudly, and then again a little later.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::{Stream, StreamExt};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource};
use prometheus_client::metrics::counter::Counter;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::ApiError;
use crate::state::State;

const FIRST_DELAY: Duration = Duration::from_millis(250);
/// Short, because while a watch is down its facts age.
const LONGEST_DELAY: Duration = Duration::from_secs(5);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
/// Keeps a loop from spinning, as two controllers that disagree about a field would.
pub const PAUSE: Duration = Duration::from_millis(100);

pub struct Retry {
    task: &'static str,
    errors: Counter,
    delay: Duration,
}

impl Retry {
    pub fn new(state: &State, task: &'static str) -> Self {
        Self { task, errors: state.telemetry.metrics.task_errors(task), delay: FIRST_DELAY }
    }

    /// Runs one attempt. After a failure, waits before it returns `None`.
    pub async fn attempt<T>(&mut self, attempt: impl Future<Output = anyhow::Result<T>>) -> Option<T> {
        let result = timeout(ATTEMPT_TIMEOUT, attempt)
            .await
            .unwrap_or_else(|_| Err(anyhow!("the API server did not answer in time")));
        match result {
            Ok(value) => {
                self.succeeded();
                sleep(PAUSE).await;
                return Some(value);
            }
            // Another replica was faster, and has probably done the work.
            Err(error) if error.downcast_ref().is_some_and(ApiError::is_conflict) => sleep(PAUSE).await,
            Err(error) => self.failed(&error).await,
        }
        None
    }

    pub fn report(&self, error: &anyhow::Error) {
        self.errors.inc();
        tracing::error!(task = self.task, error = format!("{error:#}"), "a background task failed and will retry");
    }

    pub async fn failed(&mut self, error: &anyhow::Error) {
        self.report(error);
        sleep(self.delay).await;
        self.delay = (self.delay * 2).min(LONGEST_DELAY);
    }

    /// For a failure whose next attempt is heavy on the API server.
    pub async fn failed_at_a_cost(&mut self, error: &anyhow::Error) {
        self.delay = LONGEST_DELAY;
        self.failed(error).await;
    }

    pub fn succeeded(&mut self) {
        if std::mem::replace(&mut self.delay, FIRST_DELAY) != FIRST_DELAY {
            tracing::info!(task = self.task, "a background task works again");
        }
    }

    /// A watch that never ends, and backs off after each error.
    pub fn watch<K>(self, api: Api<K>, config: watcher::Config) -> impl Stream<Item = Event<K>>
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        futures_util::stream::unfold((self, watcher(api, config).boxed()), async |(mut retry, mut events)| {
            loop {
                match events.next().await? {
                    Ok(event) => {
                        // A watcher announces each attempt to list, so that event proves nothing.
                        if !matches!(event, Event::Init) {
                            retry.succeeded();
                        }
                        return Some((event, (retry, events)));
                    }
                    // The watcher lists again by itself when its place in the history has expired.
                    Err(watcher::Error::WatchError(status)) if status.code == 410 => sleep(PAUSE).await,
                    Err(error) => retry.failed(&explain(error)).await,
                }
            }
        })
    }
}

fn explain(error: watcher::Error) -> anyhow::Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => ApiError::from(error).into(),
        WatchError(status) => ApiError::from(kube::Error::Api(status)).into(),
        other => other.into(),
    }
}
