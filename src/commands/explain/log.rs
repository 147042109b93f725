//! Explains a job from its log.

use super::explanation::{Explanation, Finding};
use super::forbidden;
use crate::engine::text::OneLine;
use crate::gitlab::failure::Diagnosis;
use crate::gitlab::failure::log::JobLog;

/// `by_events` is what the cluster still knows of the job's pod, where the log itself is not enough.
pub fn of_log(log: &JobLog, by_events: Option<Diagnosis>) -> Explanation {
    if log.has_succeeded {
        return Explanation::fine("The job succeeded.");
    }
    let stage = log.stage.map(|stage| format!(" in stage {stage}")).unwrap_or_default();
    let outcome = if log.error.is_some() {
        format!("The job failed{stage}.")
    } else {
        format!("The log ends{stage} with no error.")
    };
    let Some(finding) = by_events.or_else(|| log.diagnose()).map(Finding::from) else {
        let error =
            log.error.as_ref().map(|error| format!(" The runner's error is: {}.", OneLine(error))).unwrap_or_default();
        let next = match &log.pod {
            _ if log.stage.is_some_and(|stage| !stage.starts_with("prepare")) && error.contains("exit ") => {
                "Read that stage's last lines.".into()
            }
            Some((namespace, name)) => format!(
                "Ask the cluster's operator for `kubectl events -n {namespace} --for pod/{name}`, within the hour, and for the \
                 log of the runner's manager."
            ),
            None => {
                "Ask the cluster's operator for the log of the runner's manager, and for `runner-gate doctor`.".into()
            }
        };
        return Explanation::of(format!("{outcome}{error} runner-gate cannot tell why. {next}"), None);
    };
    let finding = if finding.cause == "job_forbidden" { forbidden::with_cure(finding, log) } else { finding };
    Explanation::of(outcome, Some(finding))
}
