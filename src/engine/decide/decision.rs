//! What one pool makes of a request.

use crate::engine::policy::{Mode, Pool};
use crate::engine::rules::{Action, Edit, Reason};

/// What the policy wants, whether or not the pool's mode lets it happen.
#[derive(Debug)]
pub struct Decision<'p> {
    pub pool: &'p Pool,
    pub action: Action,
    pub reason: Reason,
    pub message: String,
    /// The entry under `exceptions` that would admit the pod.
    pub exception: Option<String>,
    pub edits: Vec<Edit>,
    /// The parts of an injection that were left out, and why.
    pub skipped: Vec<(Reason, String)>,
}

impl<'p> Decision<'p> {
    pub(super) fn new(pool: &'p Pool, action: Action, reason: Reason, message: String) -> Self {
        Self { pool, action, reason, message, exception: None, edits: Vec::new(), skipped: Vec::new() }
    }

    /// The message, with the exception that it offers.
    pub fn in_full(&self) -> String {
        match &self.exception {
            Some(entry) => {
                format!("{}, or have this added under exceptions in the runner-gate policy: `{entry}`", self.message)
            }
            None => self.message.clone(),
        }
    }

    pub fn mode(&self) -> Mode {
        if self.reason.is_an_account_rule() { self.pool.account_mode } else { self.pool.mode }
    }

    pub fn is_applied(&self) -> bool {
        self.action.is_taken_in(self.mode())
    }

    pub fn rejects(&self) -> bool {
        self.action == Action::Reject && self.is_applied()
    }
}
