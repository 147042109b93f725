//! How background tasks fail: loudly, and then again a little later.

use std::collections::BTreeSet;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::cluster::{ApiError, within};
use crate::server::State;

const FIRST_DELAY: Duration = Duration::from_millis(250);
/// Short, because while a watch is down its facts age.
const LONGEST_DELAY: Duration = Duration::from_secs(5);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);
/// Keeps a loop from spinning, as two controllers that disagree about a field would.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Retry {
    pub task: &'static str,
    errors: Counter,
    failed_tasks: watch::Sender<BTreeSet<&'static str>>,
    /// `None` while all is well.
    delays: Option<ExponentialBackoff>,
}

/// Spaces out a write that the API server refuses. It compiles the CEL each time, which can take it seconds.
#[derive(Default)]
pub struct WriteBackoff(Option<(Instant, ExponentialBackoff)>);

impl Retry {
    pub fn new(state: &State, task: &'static str) -> Self {
        let (errors, failed_tasks) = (state.telemetry.metrics.task_errors(task), state.failed_tasks.clone());
        Self { task, errors, failed_tasks, delays: None }
    }

    /// Runs one attempt. After a failure, waits before it returns `None`.
    pub async fn attempt<T>(&mut self, attempt: impl Future<Output = anyhow::Result<T>>) -> Option<T> {
        match within(ATTEMPT_TIMEOUT, attempt).await {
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
        self.failed_tasks.send_if_modified(|tasks| tasks.insert(self.task));
        tracing::error!(task = self.task, error = format!("{error:#}"), "a background task failed and will retry");
    }

    pub async fn failed(&mut self, error: &anyhow::Error) {
        self.report(error);
        sleep(self.delays.get_or_insert_with(|| delays(FIRST_DELAY, LONGEST_DELAY)).next().unwrap_or(LONGEST_DELAY))
            .await;
    }

    pub fn succeeded(&mut self) {
        if self.delays.take().is_some() {
            tracing::info!(task = self.task, "a background task works again");
        }
    }
}

impl WriteBackoff {
    pub fn has_failed(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.until().is_none()
    }

    pub fn until(&self) -> Option<Instant> {
        self.0.as_ref().map(|(until, _)| *until).filter(|until| *until > Instant::now())
    }

    /// Returns the refusal, if it was one. A lost race is not, and stays an error.
    pub fn record(&mut self, written: Result<(), ApiError>) -> Result<Option<ApiError>, ApiError> {
        match written {
            Ok(()) => self.0 = None,
            Err(error) if error.is_conflict() => return Err(error),
            Err(_) => self.fail(),
        }
        Ok(written.err())
    }

    pub fn fail(&mut self) {
        let (first, longest) = (Duration::from_secs(2), Duration::from_secs(600));
        let (until, delays) = self.0.get_or_insert_with(|| (Instant::now(), delays(first, longest)));
        *until = Instant::now() + delays.next().unwrap_or(longest);
    }
}

fn delays(first: Duration, longest: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times().build()
}
