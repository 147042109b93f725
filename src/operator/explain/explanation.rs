//! What `explain` found.

use serde::Serialize;

use crate::operator::failure::Cause;
use crate::text::OneLine;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Fine,
    Explained,
    Unknown,
}

#[derive(Serialize)]
pub struct Explanation {
    pub verdict: Verdict,
    pub summary: String,
    pub causes: Vec<Finding>,
}

#[derive(Default, Serialize)]
pub struct Finding {
    /// A word from a fixed set.
    pub cause: &'static str,
    pub message: String,
    pub details: Vec<String>,
    pub remedy: String,
    pub warnings: Vec<String>,
    /// YAML that is ready to apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
}

impl Explanation {
    pub(super) fn of(summary: impl Into<String>, causes: Vec<Finding>) -> Self {
        Self {
            verdict: if causes.is_empty() { Verdict::Unknown } else { Verdict::Explained },
            summary: summary.into(),
            causes,
        }
    }

    pub(super) fn fine(summary: impl Into<String>) -> Self {
        Self { verdict: Verdict::Fine, ..Self::of(summary, Vec::new()) }
    }
}

impl Finding {
    pub(super) fn new(cause: &'static str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause, message: message.into(), remedy: remedy.into(), ..Self::default() }
    }

    /// `node` is in words, such as "its node".
    pub(super) fn of_failure(cause: Cause, node: &str) -> Self {
        Self::new(cause.into(), format!("It failed on {node}{}.", cause.clause()), cause.remedy())
    }
}

/// What follows its first sentence is about the ways in which it tried to make room.
pub(super) fn schedulers_reasons(message: &str) -> Vec<String> {
    let reasons = message.split(". ").take(1).flat_map(|sentence| sentence.trim_end_matches('.').split(", "));
    reasons.filter(|reason| !reason.is_empty()).take(12).map(|reason| OneLine(reason).to_string()).collect()
}
