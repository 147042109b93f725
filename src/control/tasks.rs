//! The background tasks' supervisor.

use std::collections::HashMap;

use tokio::task::{Id, JoinSet};

/// Tasks that are meant to run for ever. If one ends, so does the process, and Kubernetes restarts it.
/// They stay on the main thread, where reading a long list delays no review.
#[derive(Default)]
pub struct Tasks {
    running: JoinSet<()>,
    names: HashMap<Id, &'static str>,
}

impl Tasks {
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + 'static) {
        self.names.insert(self.running.spawn_local(task).id(), name);
    }

    pub async fn first_to_end(&mut self) -> &'static str {
        let id =
            self.running.join_next_with_id().await.map(|ended| ended.map_or_else(|error| error.id(), |(id, ())| id));
        id.and_then(|id| self.names.get(&id).copied()).unwrap_or("last")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_is_named() {
        let first = tokio::task::LocalSet::new()
            .run_until(async {
                let mut tasks = Tasks::default();
                tasks.spawn("healthy", std::future::pending());
                tasks.spawn("doomed", async { panic!("a bug") });
                tasks.first_to_end().await
            })
            .await;
        assert_eq!(first, "doomed");
    }
}
