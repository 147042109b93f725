//! How background tasks fail: loudly, and then again a little later.

use std::time::Duration;

use anyhow::anyhow;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use prometheus_client::metrics::counter::Counter;
use tokio::time::{sleep, timeout};

use super::error::ApiError;
use crate::server::State;

const FIRST_DELAY: Duration = Duration::from_millis(250);
/// Short, because while a watch is down its facts age.
const LONGEST_DELAY: Duration = Duration::from_secs(5);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
/// Keeps a loop from spinning, as two controllers that disagree about a field would.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Retry {
    task: &'static str,
    errors: Counter,
    /// `None` while all is well.
    delays: Option<ExponentialBackoff>,
}

impl Retry {
    pub fn new(state: &State, task: &'static str) -> Self {
        Self { task, errors: state.telemetry.metrics.task_errors(task), delays: None }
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
        let delays =
            ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_delay(LONGEST_DELAY).without_max_times();
        sleep(self.delays.get_or_insert_with(|| delays.build()).next().unwrap_or(LONGEST_DELAY)).await;
    }

    pub fn succeeded(&mut self) {
        if self.delays.take().is_some() {
            tracing::info!(task = self.task, "a background task works again");
        }
    }
}
