//! Where a policy's `podLabels` do not tell a runner's jobs apart in the way that the operator expects.

use std::collections::BTreeSet;

use crate::engine::pod::gitlab::ENTRY_LABEL;
use crate::engine::policy::{Exception, Pattern, Policy, Pool};
use crate::engine::rules::entries_for;
use crate::engine::text::OneLine;
use crate::gitlab::runner::{Executor, LabelSource, NextJob};

pub struct LabelWarning {
    pub message: String,
    pub remedy: String,
}

pub fn warnings(policy: &Policy, job: &NextJob<'_>) -> Vec<LabelWarning> {
    let NextJob { user, namespace, executor, .. } = job;
    let mut warnings = Vec::new();
    let mut seen = BTreeSet::new();
    for pool in &policy.pools {
        for (key, pattern) in entries_for(pool, user, namespace).flat_map(|entry| &entry.pod_labels) {
            if let Some((problem, remedy)) = problem(executor, key, pattern).filter(|_| seen.insert(key)) {
                let message = format!("pool \"{}\" goes by the label {key}, {problem}", pool.name);
                warnings.push(LabelWarning { message, remedy });
            }
        }
    }
    warnings.extend(of_exceptions(policy, user, namespace, executor));
    warnings
}

/// An exception lets a confined job leave, so it must not go by a label that any job can give itself.
fn of_exceptions(policy: &Policy, user: &str, namespace: &str, executor: &Executor) -> Vec<LabelWarning> {
    let confining: Vec<&Pool> = policy
        .pools
        .iter()
        .filter(|pool| pool.confines() && entries_for(pool, user, namespace).next().is_some())
        .collect();
    let is_settable =
        |key: &str| matches!(executor.labels.source(key), LabelSource::JobOverwrite | LabelSource::JobVariable);
    let is_open = |exception: &&Exception| {
        confining.iter().any(|pool| exception.covers(pool))
            && exception.namespace.as_ref().is_none_or(|pattern| pattern.matches(namespace))
            && exception.requester.as_ref().is_none_or(|pattern| pattern.matches(user))
            && exception.service_account.is_none()
            && !exception.pod_labels.is_empty()
            && exception.pod_labels.iter().all(|(key, _)| is_settable(key))
    };
    let warning = |exception: &Exception| LabelWarning {
        message: format!(
            "any job can set the labels of the exception \"{}\", and so leave its pool",
            OneLine(&exception.reason)
        ),
        remedy: "Have that exception go by a project's serviceAccount.".into(),
    };
    policy.exceptions.iter().filter(is_open).map(warning).collect()
}

fn problem(executor: &Executor, key: &str, pattern: &Pattern) -> Option<(String, String)> {
    let by_name = format!("go by {ENTRY_LABEL}, which the chart's runners.name sets");
    Some(match executor.labels.source(key) {
        LabelSource::JobOverwrite => (
            "which this runner's pod_labels_overwrite_allowed lets any job set, and so choose its pool".into(),
            format!("Start that expression with ^ and the keys that jobs may set, or {by_name}."),
        ),
        LabelSource::JobVariable => (
            "which this runner fills from a variable, so any job can set it, and so choose its pool".into(),
            format!("Use a label with a fixed value, or {by_name}."),
        ),
        LabelSource::Unknown => (
            "whose value is not in this runner's configuration, so its jobs may get another pool than the one shown"
                .into(),
            "Look at the runner-gate/pool label of a real job's pod.".into(),
        ),
        LabelSource::Config => {
            let name = executor.replaced_name.as_ref().filter(|name| key == ENTRY_LABEL && pattern.matches(name))?;
            (
                format!(
                    "but the name {} in this runner's config never reaches it: the chart replaces it",
                    OneLine(name)
                ),
                "Set runners.name in the runner chart's values.".into(),
            )
        }
    })
}
