//! What one pool makes of a request.

use crate::policy::Pool;
use crate::rules::{Action, Edit, Reason};

/// What the policy wants, whether or not the pool's mode lets it happen.
#[derive(Debug)]
pub struct Decision<'p> {
    pub pool: &'p Pool,
    pub action: Action,
    pub reason: Reason,
    pub message: String,
    /// The message ends with the exception that would admit the pod.
    pub offers_exception: bool,
    pub edits: Vec<Edit>,
    /// The parts of an injection that were left out, and why.
    pub skipped: Vec<(Reason, String)>,
}

impl<'p> Decision<'p> {
    pub(super) fn new(pool: &'p Pool, action: Action, reason: Reason, message: String) -> Self {
        Self { pool, action, reason, message, offers_exception: false, edits: Vec::new(), skipped: Vec::new() }
    }

    pub fn is_applied(&self) -> bool {
        self.action.is_taken_in(self.pool.mode)
    }

    pub fn rejects(&self) -> bool {
        self.action == Action::Reject && self.is_applied()
    }
}
