//! What came of a review.

use strum::{IntoStaticStr, VariantArray};

use crate::engine::decide::Decision;

/// Which of the two webhooks was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Route {
    /// `POST /mutate`
    Mutate,
    /// `POST /validate`
    Validate,
}

/// Something that went wrong on our side. It admits the pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    #[error("of an internal error")]
    Panic,
    #[error("a field of the request has a shape that runner-gate does not know")]
    Unreadable,
    #[error("the pod being bound could not be fetched")]
    Lookup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ReviewResult {
    Admitted,
    Patched,
    Rejected,
    FailedOpen,
}

#[derive(Debug, Default)]
pub struct Outcome<'p> {
    pub decisions: Vec<Decision<'p>>,
    pub patch: json_patch::Patch,
    pub fault: Option<Fault>,
    pub(super) probe: Option<Route>,
}

impl Outcome<'_> {
    pub fn verdict(&self) -> ReviewResult {
        if self.fault.is_some() {
            ReviewResult::FailedOpen
        } else if self.decisions.iter().any(Decision::rejects) {
            ReviewResult::Rejected
        } else if !self.patch.is_empty() {
            ReviewResult::Patched
        } else {
            ReviewResult::Admitted
        }
    }
}

impl Route {
    pub(crate) fn path(self) -> String {
        format!("/{}", <&str>::from(self))
    }

    /// The warning by which the self-check knows that the route was reached.
    pub(crate) fn probe_answer(self) -> String {
        format!("self-check reached {}", self.path())
    }
}

impl Fault {
    pub fn message(self) -> String {
        format!("admitted without a check, because {self}")
    }
}
