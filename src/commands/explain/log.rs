//! Explains a job from its log.

use super::explanation::Explanation;
use crate::gitlab::failure::log::{JobLog, Outcome};

const PRINT_EVENTS: &str = "To get the pod's Events into the log, set `FF_PRINT_POD_EVENTS: \"true\"` under `variables:` \
    and run the job again. The runner's manager must be allowed to list and watch events.";

pub fn of_log(log: &JobLog) -> Explanation {
    let stage = log.stage.map(|stage| format!(" in stage {stage}")).unwrap_or_default();
    let summary = match log.outcome {
        Outcome::Succeeded => return Explanation::fine("The job succeeded."),
        Outcome::Failed(_) => format!("The job failed{stage}."),
        Outcome::Open => format!("The log ends{stage} with no error."),
    };
    let mut explanation = match (log.other_executor(), log.diagnose()) {
        (Some(executor), _) => Explanation::of(
            format!("{summary} This job did not run on Kubernetes, but with the {executor} executor."),
            None,
        ),
        (None, Some(found)) => {
            let next = found.cause.is_symptom() && !found.is_sure();
            let next = if next { what_would_tell(log) } else { Vec::new() };
            return Explanation { next, ..Explanation::of(summary, Some(found)) };
        }
        (None, None) => Explanation {
            next: what_would_tell(log),
            ..Explanation::of(format!("{summary} runner-gate cannot tell why."), None)
        },
    };
    explanation.evidence =
        log.last_output().iter().chain(log.failure().map(|failure| &failure.line)).cloned().collect();
    explanation
}

fn what_would_tell(log: &JobLog) -> Vec<String> {
    let of_operator = match log.facts.get("namespace").zip(log.facts.get("pod")) {
        Some((namespace, pod)) => format!("`kubectl events -n {namespace} --for pod/{pod}`, within the hour"),
        None => "`runner-gate status` and `runner-gate doctor`".to_owned(),
    };
    vec![PRINT_EVENTS.into(), format!("Ask the cluster's operator for {of_operator}, and for the manager's log.")]
}
