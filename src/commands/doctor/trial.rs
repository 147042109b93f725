//! What would stop a runner's next job before the scheduler sees it: its manager, or the API server.

use serde_json::{Value, json};

use super::item::{Item, Status, advice, fail};
use super::rights;
use crate::cluster::{ApiError, Cluster};
use crate::engine::text::OneLine;
use crate::gitlab::failure::{Source, diagnose_text};
use crate::gitlab::runner::NextJob;

/// Refusals that would meet the real pod too. Another webhook's may be for the stand-in image alone.
const CERTAIN: [&str; 8] = [
    "quota",
    "limit_range",
    "pod_security",
    "namespace_missing",
    "class_missing",
    "account_missing",
    "webhook_unreachable",
    "webhook_slow",
];

/// The item's message is the end of a sentence that starts with "the next job".
pub async fn obstacle(cluster: &Cluster, job: &NextJob<'_>) -> Option<Item> {
    let manager = job.manager;
    if let Some(why) = manager.why_not_ready() {
        let remedy = format!("See `kubectl -n {} describe pods`, and the manager's log.", manager.namespace);
        return Some(fail(format!("would not be taken: its manager {why}"), remedy));
    }
    if rights::lacking(cluster, manager, job.executor).await.is_ok_and(|lacking| !lacking.is_empty()) {
        return Some(fail("would fail: its manager lacks rights", "See the check of rights."));
    }
    // Its namespace is made with it, and has no quota or label.
    if job.executor.has_namespace_per_job() {
        return None;
    }
    let answer = match cluster.try_pod(Some(&job.user), job.namespace, &job.sent).await {
        Err(ApiError::MissingRight(why)) if why.contains("cannot impersonate") => {
            cluster.try_pod(None, job.namespace, &without_placement(&job.sent)).await
        }
        answer => answer,
    };
    match answer {
        Ok(()) => None,
        Err(ApiError::Refused { message, .. }) => refusal(&message),
        Err(error) => Some(Item {
            status: Status::Unknown,
            ..advice(format!("could not be tried: {error}"), "Run doctor as someone who may create pods there.")
        }),
    }
}

fn refusal(message: &str) -> Option<Item> {
    let found = diagnose_text(Source::Error, message);
    let reason = OneLine(message.split_once(" is forbidden: ").map_or(message, |(_, reason)| reason));
    match found {
        // The engine has judged that, by the policy that is being examined.
        Some(found) if found.cause.id == "rejected/runner_gate" => None,
        Some(found) if CERTAIN.contains(&found.cause.name()) => {
            Some(fail(format!("would be refused: {reason}"), found.advice().operator.unwrap_or_default()))
        }
        _ => Some(advice(
            format!("may be refused, as a dry run with stand-in images was: {reason}"),
            "Check that this rule admits the runner's real pods.",
        )),
    }
}

/// Only a runner may aim at a pool. Quotas and Pod Security judge the rest alike for anyone.
fn without_placement(pod: &Value) -> Value {
    let mut pod = pod.clone();
    json_patch::merge(&mut pod, &json!({"spec": {"nodeSelector": null, "tolerations": null, "affinity": null}}));
    pod
}
