//! Asks the API server whether each manager may do what running a job takes.

use std::collections::BTreeSet;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;

use super::item::{Item, fail, ok};
use crate::cluster::{ApiError, Cluster};
use crate::rules::users::implied_groups;
use crate::runner::Manager;

/// Without any one of these, every job fails.
const NEEDED: [(&str, &str); 6] = [
    ("create", "pods"),
    ("get", "pods"),
    ("delete", "pods"),
    ("create", "pods/exec"),
    ("create", "secrets"),
    ("delete", "secrets"),
];

pub async fn examine(cluster: &Cluster, managers: &[Manager]) -> anyhow::Result<Vec<Item>> {
    let mut items = Vec::new();
    for manager in managers {
        let places: BTreeSet<(&str, bool)> = manager
            .executors
            .iter()
            .map(|each| (manager.next_job_namespace(each), each.has_namespace_per_job))
            .collect();
        for (namespace, is_per_job) in places {
            let mut lacking = Vec::new();
            for (verb, resource) in NEEDED.into_iter().chain(is_per_job.then_some(("create", "namespaces"))) {
                if !is_allowed(cluster, &manager.user(), verb, resource, namespace).await? {
                    lacking.push(format!("{verb} {resource}"));
                }
            }
            let who = format!("account {}/{} of runner {}", manager.namespace, manager.account, manager.name);
            items.push(match lacking.is_empty() {
                true => ok(format!("{who} may make a job's pod and Secrets in {namespace}")),
                false => fail(
                    format!("{who} cannot {} in {namespace}, so every job fails to start", lacking.join(", ")),
                    "The runner's chart grants no rights by default. Set rbac.create and rbac.rules as in \
                     examples/deploy/gitlab-runner-values.yaml.",
                ),
            });
        }
    }
    Ok(items)
}

async fn is_allowed(cluster: &Cluster, user: &str, verb: &str, path: &str, namespace: &str) -> Result<bool, ApiError> {
    let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
    let attributes = ResourceAttributes {
        verb: Some(verb.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        namespace: (resource != "namespaces").then(|| namespace.into()),
        ..ResourceAttributes::default()
    };
    let spec = SubjectAccessReviewSpec {
        user: Some(user.into()),
        groups: Some(implied_groups(user)),
        resource_attributes: Some(attributes),
        ..Default::default()
    };
    let answer = cluster
        .all()
        .create(&PostParams::default(), &SubjectAccessReview { spec, ..SubjectAccessReview::default() })
        .await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
