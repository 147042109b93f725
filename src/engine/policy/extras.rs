//! The labels and annotations that jobs may be given.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use super::error::bad;
use super::file;
use super::syntax::Label;

/// The API server or Pod Security checks the values of annotations that start so.
const CHECKED: [&str; 5] = [
    "container.apparmor.security.beta.kubernetes.io/",
    "container.seccomp.security.alpha.kubernetes.io/",
    "seccomp.security.alpha.kubernetes.io/",
    "scheduler.alpha.kubernetes.io/",
    "controller.kubernetes.io/pod-deletion-cost",
];

/// The label keys by which the policy recognises a job or an exception.
pub fn identifying_labels(file: &file::Policy) -> HashSet<&str> {
    let of_runners =
        file.pools.value.iter().flat_map(|pool| &pool.runners.value).map(|runner| &runner.value.pod_labels);
    let of_exceptions = file.exceptions.iter().flatten().map(|exception| &exception.value.pod_labels);
    of_runners
        .chain(of_exceptions)
        .flatten()
        .flat_map(|labels| labels.keys())
        .map(|key| key.trim())
        .chain(["pod"])
        .collect()
}

pub fn label(key: &str, value: &str, identifying: &HashSet<&str>) -> Result<Label> {
    let bad = bad("label", key);
    let label = Label::new(key, value).context(bad.clone())?;
    ensure!(!identifying.contains(&*label.key) && !is_ours_or_gitlabs(&label.key), "{bad}: who a pod is depends on it");
    Ok(label)
}

pub fn annotation(key: &str, value: &str) -> Result<Label> {
    let bad = bad("annotation", key);
    let key = Label::new(key, "").context(bad.clone())?.key;
    ensure!(key != "kubernetes.io/config.mirror" && !is_ours_or_gitlabs(&key), "{bad}: who a pod is depends on it");
    ensure!(!CHECKED.iter().any(|start| key.starts_with(start)), "{bad}: the API server may refuse a pod for it");
    Ok(Label::of(&key, value))
}

fn is_ours_or_gitlabs(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| domain == "runner-gate" || domain.ends_with("runner.gitlab.com"))
}
