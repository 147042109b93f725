//! The rules that need no node, as data. The engine evaluates them, and `native` renders the same values as CEL.

mod accounts;
mod action;
mod baseline;
pub mod cel;
mod compiled;
mod condition;
mod confinement;
mod edit;
mod exceptions;
mod field;
mod identity;
mod injection;
mod nodes;
mod placement;
mod subject;
pub mod users;

pub use action::{Action, Reason, RejectionRule};
pub use compiled::{PoolRules, Rules};
pub use condition::{Condition, TermTest, all, any, not};
pub use edit::Edit;
pub use field::Field;
pub use identity::{asks_for, entries_for, gitlab_markers, is_listed, is_unclaimed, job_markers};
pub use injection::Grant;
pub use placement::{is_constrained, mentions, names_nodes, rules_out, selects, tolerates};
pub use subject::{Requester, Subject};
