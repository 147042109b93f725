//! The background tasks' supervisor.

use std::panic::AssertUnwindSafe;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

/// Tasks that are meant to run for ever. If one ends, so does the process, and Kubernetes restarts it.
/// They stay on the main thread, where reading a long list delays no review.
#[derive(Default)]
pub struct Tasks<'a>(FuturesUnordered<LocalBoxFuture<'a, &'static str>>);

impl<'a> Tasks<'a> {
    pub fn add(&mut self, name: &'static str, task: impl Future<Output = ()> + 'a) {
        self.0.push(AssertUnwindSafe(task).catch_unwind().map(move |_| name).boxed_local());
    }

    pub async fn first_to_end(mut self) -> &'static str {
        self.0.next().await.unwrap_or("last")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_is_named() {
        let mut tasks = Tasks::default();
        tasks.add("healthy", std::future::pending());
        tasks.add("doomed", async { panic!("a bug") });
        assert_eq!(tasks.first_to_end().await, "doomed");
    }
}
