//! Chooses a cause from the facts of a log, and says how sure that is.

use std::sync::LazyLock;

use regex::Regex;

use super::cause::Source;
use super::diagnosis::{Diagnosis, diagnose};
use super::lines::Line;
use super::log::{Failure, JobLog, Outcome, SCRIPT, Sight};
use super::{events, pattern};

/// A command may print an error and carry on, so only one this near its end is proof.
const NEAR_END: usize = 4;
/// How far back a script's errors are looked for.
const LAST_LINES: usize = 15;
const KILLED: u32 = 137;

static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)error|\berr\b|fail|fatal|denied|not found|no such|cannot|can't|could not|unable|exception|panic|refused",
    )
});
/// Words that may be the script's own trouble, or the runner's or the cluster's.
static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)permission denied|not permitted|EACCES|EPERM|read-only file|out of memory|OutOfMemory|too many open files|timed? ?out|deadline exceeded|connection (?:re|closed)|ECONN|broken pipe|\bEOF\b|toomanyrequests|\b(?:429|50[234])\b|proxy|forbidden|unauthorized|illegal instruction|bus error|terminated|temporarily unavailable|are you root|must be (?:run as )?root|\b(?:ssl|tls)\b|network|unable to access|/scripts-|/var/run/|daemon",
    )
});

impl JobLog {
    pub fn diagnose(&self) -> Option<Diagnosis> {
        let mut found = match &self.outcome {
            Outcome::Succeeded => None,
            Outcome::Open => {
                let in_output = self.in_output().filter(|found| found.cause.name() != "script_failed");
                self.in_cluster().or(in_output).map(Diagnosis::into_likely)
            }
            Outcome::Failed(failure) => self.of_failure(failure),
        }?;
        found.facts.add(&self.facts);
        self.stage.iter().for_each(|stage| found.facts.set("stage", stage));
        self.command.iter().for_each(|_| found.facts.set("has_run", "yes"));
        Some(found)
    }

    /// Whether the log shows only a symptom, whose cause the pod's Events may hold.
    pub fn needs_events(&self) -> bool {
        !matches!(self.outcome, Outcome::Succeeded) && self.diagnose().is_none_or(|found| found.cause.is_symptom())
    }

    fn of_failure(&self, failure: &Failure) -> Option<Diagnosis> {
        let by_error = in_error(Source::Error, failure, "");
        if let Some(code) = failure.exit_code().filter(|code| *code != KILLED && !self.is_preparing()) {
            return by_error.or_else(|| self.of_command(failure, code));
        }
        if by_error.is_some() {
            return by_error;
        }
        let symptom = self.symptom(failure);
        // With an error of another kind, what the cluster said may be beside the point.
        let is_about_the_pod = symptom.is_some()
            || ["waiting for pod", "status is \"", "pod status"].iter().any(|it| failure.chain.contains(it));
        let Some(mut found) = self.in_cluster() else { return symptom };
        found.evidence.push(failure.line.clone());
        Some(found.likely_if(!is_about_the_pod))
    }

    fn symptom(&self, failure: &Failure) -> Option<Diagnosis> {
        let moment = match self.stage {
            Some(_) if !self.is_preparing() => "in mid-job: ",
            _ if self.had_node => "on a node: ",
            _ => "",
        };
        let mut found = in_error(Source::Fallback, failure, moment)?;
        // The helper runs every stage but the script.
        if failure.exit_code() == Some(KILLED) && self.stage.is_some_and(|stage| stage != SCRIPT) {
            found.facts.set("container", "helper");
        }
        let pulling = self.cluster.iter().rfind(|line| line.text.starts_with("Pulling: "));
        found.evidence.extend(pulling.filter(|_| self.facts.get("pulling").is_some()).cloned());
        Some(found)
    }

    fn of_command(&self, failure: &Failure, code: u32) -> Option<Diagnosis> {
        // An eviction or a cancellation also ends a command by a signal.
        let is_signal = (129..=159).contains(&code);
        let mut found = self.in_cluster().filter(|_| is_signal).or_else(|| {
            let found = self.in_output()?;
            Some(found.likely_if(is_signal || self.sight != Sight::Whole))
        })?;
        found.evidence.extend(self.command.iter().chain([&failure.line]).cloned());
        Some(found)
    }

    fn in_output(&self) -> Option<Diagnosis> {
        let last = |count: usize| &self.output[self.output.len().saturating_sub(count)..];
        let is_script = self.sight == Sight::Broken || self.stage.is_none_or(|stage| stage == SCRIPT);
        let source = if is_script { Source::Script } else { Source::Transfer };
        let Some(found) = diagnose(source, &self.output).filter(|found| found.cause.id != "script_failed") else {
            return is_script.then(|| own_script(last(LAST_LINES)));
        };
        let is_near_end = diagnose(source, last(NEAR_END)).is_some_and(|late| late.cause.id == found.cause.id);
        let is_long_past = found.cause.name() == "script_failed" && !last(LAST_LINES).contains(&found.evidence[0]);
        Some(if is_long_past { own_script(last(LAST_LINES)).into_likely() } else { found.likely_if(!is_near_end) })
    }

    /// What the runner recovered from is no cause, so only the pod's last phase counts.
    fn in_cluster(&self) -> Option<Diagnosis> {
        if self.stage.is_some() && !self.is_preparing() {
            return diagnose(Source::Run, &self.cluster);
        }
        diagnose(Source::Start, &self.cluster).or_else(|| if self.had_node { None } else { self.in_scheduler() })
    }

    fn in_scheduler(&self) -> Option<Diagnosis> {
        // The scheduler's earlier answers no longer hold.
        let (answers, mut current): (Vec<Line>, Vec<Line>) =
            self.cluster.iter().cloned().partition(|line| line.text.contains("nodes are available"));
        current.extend(answers.into_iter().max_by_key(|line| line.text.starts_with("Unschedulable")));
        let by_scheduler = diagnose(Source::Scheduler, &current);
        events::sharpened(by_scheduler, &self.ours)
    }

    fn is_preparing(&self) -> bool {
        self.stage.is_some_and(|stage| stage.starts_with("prepare"))
            || self.failure().is_some_and(|failure| failure.chain.starts_with("prepare environment"))
    }
}

/// `moment` tells the signs where the pod was in its life.
fn in_error(source: Source, failure: &Failure, moment: &str) -> Option<Diagnosis> {
    let mut found = diagnose(source, &[Line::unnumbered(&format!("{moment}{}", failure.chain))])?;
    found.evidence = vec![failure.line.clone()];
    Some(found)
}

/// Quotes the command's last complaints, and is sure only if none of its last lines points elsewhere.
fn own_script(last_lines: &[Line]) -> Diagnosis {
    let mut found = Diagnosis::of("script_failed");
    let is_telling = |line: &&Line| COMPLAINT.is_match(&line.text) || SUSPECT.is_match(&line.text);
    found.evidence = last_lines.iter().rev().filter(is_telling).take(3).cloned().collect();
    if found.evidence.is_empty() {
        found.evidence.extend(last_lines.last().cloned());
    }
    found.likely_if(last_lines.iter().any(|line| SUSPECT.is_match(&line.text)))
}
