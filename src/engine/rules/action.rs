//! What can be done about a pod, why, and which modes let it happen.

use strum::{AsRefStr, IntoStaticStr};

use super::condition::{Condition, all};
use super::subject::Subject;
use crate::engine::policy::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, AsRefStr, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    Inject,
    Skip,
    Steer,
    Confine,
    Reject,
    Warn,
    Restore,
    Except,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, AsRefStr, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    Job,
    Pause,
    Conflict,
    AccountMissing,
    AccountUnusable,
    AccountReserved,
    AccountNotAllowed,
    TolerationForbidden,
    Exception,
    NodeName,
    AimsAtPool,
    ToleratesPool,
    UnlabelledNode,
    Binding,
    Workload,
    Oversized,
    Reapplied,
    Confined,
    LeavesPool,
}

/// Something that a pool rejects a pod for.
#[derive(Debug)]
pub struct RejectionRule {
    pub reason: Reason,
    /// The pod's field, what it does, and to what. They are printed in this order.
    pub field: &'static str,
    pub verb: &'static str,
    pub object: String,
    /// What the pod says. A pod that could not be saying it need not call the webhook.
    pub says: Condition,
    /// Whether it is held against this pod.
    pub counts: Condition,
}

impl RejectionRule {
    pub fn is_broken(&self) -> Condition {
        all([self.says.clone(), self.counts.clone()])
    }

    pub fn is_broken_by(&self, subject: &Subject<'_>) -> bool {
        self.says.holds(subject) && self.counts.holds(subject)
    }
}

impl Reason {
    pub fn is_an_account_rule(self) -> bool {
        matches!(self, Self::AccountReserved | Self::AccountNotAllowed)
    }
}

impl Action {
    /// The one place that says what the modes mean.
    pub fn is_taken_in(self, mode: Mode) -> bool {
        match self {
            Self::Inject | Self::Skip => mode != Mode::Audit,
            Self::Steer | Self::Confine | Self::Reject => mode == Mode::Enforce,
            // Restoring keeps a pod as it is stored.
            Self::Warn | Self::Restore | Self::Except => true,
        }
    }
}
