//! The requests that commands make up, to put to the engine.

use serde_json::{Value, json};

use crate::engine::pod::Pod;
use crate::engine::policy::{Policy, Runner};
use crate::engine::rules::users::{self, ACCOUNT_PREFIX, NODE_PREFIX};
use crate::engine::rules::{Subject, gitlab_markers, job_markers};

pub struct FileRequest {
    /// What the file calls it.
    pub kind: String,
    /// The `request` of an AdmissionReview.
    pub request: Value,
    pub unknowns: Vec<String>,
}

/// The request to create a pod.
pub fn creation(user_info: Value, namespace: &str, pod: &Value) -> Value {
    json!({
        "uid": "check", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": namespace,
        "userInfo": user_info, "object": pod,
    })
}

pub fn user_info(user: &str, groups: &[String]) -> Value {
    let groups = [groups, &users::implied_groups(user)].concat();
    json!({"username": user, "groups": groups})
}

/// The user that a pod seems to come from. Empty for an ordinary user.
pub fn likely_creator(policy: &Policy, namespace: &str, pod: Pod<'_>, unknowns: &mut Vec<String>) -> String {
    let subject = Subject::stored(namespace, pod);
    let (user, who) = if let Some(creator) = users::evident_creator(pod) {
        (creator.to_owned(), if creator == NODE_PREFIX { "a node" } else { "its owner's controller" })
    } else if let Some(runner) = possible_runners(policy, namespace, pod).into_iter().next() {
        (runner, "a listed runner")
    } else if gitlab_markers().holds(&subject) {
        (String::new(), "an ordinary user, as no listed runner has jobs in this namespace")
    } else {
        return String::new();
    };
    unknowns.push(format!("who creates it; taken to be {who} (choose with --as)"));
    user
}

/// The users of the listed runners whose job the pod may be.
pub fn possible_runners(policy: &Policy, namespace: &str, pod: Pod<'_>) -> Vec<String> {
    let subject = Subject::stored(namespace, pod);
    let runners = policy.pools.iter().flat_map(|pool| &pool.runners);
    let possible = runners.filter(|runner| runner.runs_jobs_in(namespace) && job_markers(runner).holds(&subject));
    // A pattern matches its own text.
    let user = |runner: &Runner| match runner.job_namespaces {
        Some(_) => runner.user(),
        None => format!("{ACCOUNT_PREFIX}{namespace}:{}", runner.name.as_str()),
    };
    possible.map(user).collect()
}
