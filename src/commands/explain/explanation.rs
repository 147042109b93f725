//! What `explain` found.

use serde::Serialize;

use crate::gitlab::failure::{Cause, Diagnosis};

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
    pub causes: Vec<Finding>,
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
    pub developer: Option<String>,
    pub operator: Option<String>,
    /// The advice for the developer and for the operator, joined.
    pub remedy: String,
    pub warnings: Vec<String>,
    /// YAML that is ready to apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Certainty {
    Sure,
    Likely,
}

impl Explanation {
    pub(super) fn of(summary: impl Into<String>, causes: impl IntoIterator<Item = Finding>) -> Self {
        let causes = Vec::from_iter(causes);
        Self {
            verdict: if causes.is_empty() { Status::Unknown } else { Status::Explained },
            summary: summary.into(),
            causes,
        }
    }

    pub(super) fn fine(summary: impl Into<String>) -> Self {
        Self { verdict: Status::Fine, ..Self::of(summary, None) }
    }
}

impl From<Diagnosis> for Finding {
    fn from(Diagnosis { cause, is_sure, details }: Diagnosis) -> Self {
        Self {
            cause: cause.name(),
            id: &cause.id,
            certainty: if is_sure { Certainty::Sure } else { Certainty::Likely },
            message: cause.says.clone(),
            developer: cause.developer.clone(),
            operator: cause.operator.clone(),
            remedy: cause.remedy(),
            warnings: Vec::new(),
            manifest: None,
            details,
        }
    }
}

/// Renders the page docs/causes.md.
pub fn table_of_causes() -> String {
    let row = |cause: &Cause| {
        let [developer, operator] =
            [&cause.developer, &cause.operator].map(|advice| advice.as_deref().unwrap_or_default());
        format!("| `{}` | {} | {developer} | {operator} |\n", cause.id, cause.says)
    };
    let head = "# Causes of a failed job\n\n`runner-gate explain` names these, and `runner-gate explain --list` prints this \
        page.\n\n| Cause | What happened | In `.gitlab-ci.yml` | For the cluster's operator |\n|---|---|---|---|\n";
    [head.to_owned()].into_iter().chain(Cause::all().iter().map(row)).collect()
}
