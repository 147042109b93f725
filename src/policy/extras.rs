//! The labels and annotations that jobs may be given.

use std::collections::HashSet;

use super::error::{Invalid, ValueError};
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

pub fn label(key: &str, value: &str, identifying: &HashSet<&str>) -> Result<Label, Invalid> {
    let label = Label::new(key, value).and_then(|label| {
        match identifying.contains(&*label.key) || is_ours_or_gitlabs(&label.key) {
            true => Err(ValueError::Identifying),
            false => Ok(label),
        }
    });
    label.map_err(|flaw| Invalid::Bad("label", key.into(), flaw))
}

pub fn annotation(key: &str, value: &str) -> Result<Label, Invalid> {
    let annotation = Label::new(key, "").and_then(|Label { key, .. }| match &*key {
        key if key == "kubernetes.io/config.mirror" || is_ours_or_gitlabs(key) => Err(ValueError::Identifying),
        key if CHECKED.iter().any(|start| key.starts_with(start)) => Err(ValueError::Checked),
        key => Ok(Label::of(key, value)),
    });
    annotation.map_err(|flaw| Invalid::Bad("annotation", key.into(), flaw))
}

fn is_ours_or_gitlabs(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| domain == "runner-gate" || domain.ends_with("runner.gitlab.com"))
}
