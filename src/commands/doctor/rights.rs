//! Asks the API server whether each manager may do what running a job takes.

use itertools::Itertools;

use super::item::{Item, advice, fail, ok};
use crate::cluster::Cluster;
use crate::engine::text::some_of;
use crate::gitlab::runner::{Executor, Feature, Manager};

const REMEDY: &str = "The runner's chart grants no rights by default. Set rbac.create and rbac.rules as in \
    examples/deploy/gitlab-runner-values.yaml.";

/// A verb and a resource.
type Right = (&'static str, &'static str);

/// Without any one of these, every job fails. The live suite takes each right from a real runner in turn.
fn needed(executor: &Executor) -> Vec<Right> {
    let rights = [
        (true, ("create", "pods")),
        (true, ("get", "pods")),
        (!executor.has(Feature::OnlyExec), ("create", "pods/attach")),
        (true, ("create", "pods/exec")),
        // GitLab sends its registry's credentials with every job, and the runner keeps them in a Secret.
        (true, ("create", "secrets")),
        (true, ("update", "secrets")),
        (executor.looks_up("service_account"), ("get", "serviceaccounts")),
        (executor.looks_up("image_pull_secrets"), ("get", "secrets")),
        (executor.makes_disruption_budgets(), ("create", "poddisruptionbudgets.policy")),
        (executor.has_namespace_per_job(), ("create", "namespaces")),
    ];
    rights.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, right)| right).collect()
}

/// Each is a verb and a resource.
pub async fn lacking(cluster: &Cluster, manager: &Manager, executor: &Executor) -> anyhow::Result<Vec<String>> {
    let mut lacking = Vec::new();
    for (verb, resource) in needed(executor) {
        if !cluster.is_allowed(Some(&manager.user()), verb, resource, manager.next_job_namespace(executor)).await? {
            lacking.push(format!("{verb} {resource}"));
        }
    }
    Ok(lacking)
}

pub async fn examine(cluster: &Cluster, managers: &[Manager]) -> anyhow::Result<Vec<Item>> {
    let mut items = Vec::new();
    for manager in managers {
        let who = format!("account {}/{} of runner {}", manager.namespace, manager.account, manager.name);
        for executor in manager.executors.iter().unique_by(|each| (manager.next_job_namespace(each), needed(each))) {
            let namespace = manager.next_job_namespace(executor);
            let leftovers = if executor.has_namespace_per_job() { "namespaces" } else { "pods" };
            let lacking = lacking(cluster, manager, executor).await?;
            let item = if !lacking.is_empty() {
                fail(format!("{who} cannot {} in {namespace}, so every job fails", lacking.join(", ")), REMEDY)
            } else if !cluster.is_allowed(Some(&manager.user()), "delete", leftovers, namespace).await? {
                advice(format!("{who} cannot delete {leftovers}, so its jobs pass but are never cleaned up"), REMEDY)
            } else {
                ok(format!("{who} has the rights to run jobs in {namespace}"))
            };
            items.push(item.about(&format!("{}/{}", manager.namespace, manager.name)));
        }
    }
    Ok(items)
}

/// Whether each runner would print runner-gate's Event in a failed job's log.
pub async fn events_in_log(cluster: &Cluster, managers: &[Manager]) -> anyhow::Result<Vec<Item>> {
    let (mut items, mut showing) = (Vec::new(), Vec::new());
    for manager in managers {
        let mut remedy = manager
            .executors
            .iter()
            .any(Executor::hides_events)
            .then_some("Remove print_pod_warning_events = false from its config.");
        for executor in &manager.executors {
            if !cluster
                .is_allowed(Some(&manager.user()), "list", "events", manager.next_job_namespace(executor))
                .await?
            {
                remedy = Some("Add `list` on `events` to its rbac.rules.");
            }
        }
        match remedy {
            Some(remedy) => items.push(advice(
                format!("runner {}/{} would not show why a pod failed", manager.namespace, manager.name),
                remedy,
            )),
            None => showing.push(&*manager.name),
        }
    }
    items.extend(
        (!showing.is_empty()).then(|| ok(format!("these runners show why a pod failed: {}", some_of(showing)))),
    );
    Ok(items)
}
