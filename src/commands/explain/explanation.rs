//! What `explain` found.

use itertools::Itertools;
use serde::Serialize;

use crate::gitlab::failure::{Cause, Diagnosis, Facts, Line};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Fine,
    Explained,
    Unknown,
}

#[derive(Serialize)]
pub struct Explanation {
    pub verdict: Status,
    pub summary: String,
    /// In the order of the log.
    pub evidence: Vec<Line>,
    pub facts: Facts,
    /// The likeliest first.
    pub causes: Vec<Finding>,
    /// What would tell more.
    pub next: Vec<String>,
}

#[derive(Serialize)]
pub struct Finding {
    /// A word from a fixed set.
    pub cause: &'static str,
    /// The cause's name, with a finer kind after a slash where there is one.
    pub id: &'static str,
    pub certainty: Certainty,
    pub message: String,
    pub details: Vec<String>,
    /// How to tell it from the other causes.
    pub tell: Option<String>,
    pub developer: Option<String>,
    pub operator: Option<String>,
    /// The advice for the developer and for the operator, joined.
    pub remedy: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Certainty {
    Sure,
    Likely,
}

impl Explanation {
    pub(super) fn of(summary: impl Into<String>, found: Option<Diagnosis>) -> Self {
        let all: Vec<Diagnosis> = found.iter().cloned().chain(found.iter().flat_map(Diagnosis::rivals)).collect();
        let evidence = all.iter().flat_map(|each| each.evidence.clone()).sorted_by_key(|line| line.number);
        Self {
            verdict: if all.is_empty() { Status::Unknown } else { Status::Explained },
            summary: summary.into(),
            evidence: evidence.dedup().collect(),
            facts: found.map(|found| found.facts).unwrap_or_default(),
            causes: all.iter().map(|each| Finding::of(each, all.len() > 1)).collect(),
            next: Vec::new(),
        }
    }

    pub(super) fn fine(summary: impl Into<String>) -> Self {
        Self { verdict: Status::Fine, ..Self::of(summary, None) }
    }
}

impl Finding {
    fn of(found: &Diagnosis, has_rivals: bool) -> Self {
        let advice = found.advice();
        Self {
            cause: found.cause.name(),
            id: &found.cause.id,
            certainty: if found.is_sure() { Certainty::Sure } else { Certainty::Likely },
            remedy: advice.remedy(),
            message: advice.says,
            details: found.details.clone(),
            tell: advice.tell.filter(|_| has_rivals),
            developer: advice.developer,
            operator: advice.operator,
        }
    }
}

/// Renders the page docs/causes.md.
pub fn table_of_causes() -> String {
    let row = |cause: &Cause| format!("| `{}` | {} |\n", cause.id, cause.advice(&Facts::default(), "").says);
    let head = "# Causes of a failed job\n\n`runner-gate explain` names these, with advice that depends on the container, the \
        image, the resource and the stage.\n`runner-gate explain --list` prints this page.\n\n| Cause | What happened |\n|---|---|\n";
    [head.to_owned()].into_iter().chain(Cause::all().iter().map(row)).collect()
}
