//! The engine: rules, cluster facts and a request in; decisions out. What needs the nodes is here, as plain Rust.

mod account;
mod allow_list;
mod budget;
mod confine;
mod constraints;
mod decision;
mod facts;
mod guard;
mod inject;
mod platform;
mod reach;
mod rejection;
mod reservation;
mod restore;
pub mod scheduling;
mod snapshot;
mod stages;
pub mod stored;

pub use account::edits as account_edits;
pub use allow_list::AllowLists;
pub use budget::StepBudget;
pub use decision::Decision;
pub use facts::{Account, Accounts, Node, Nodes};
pub use rejection::{application, exception_for};
pub use restore::restore;
pub use snapshot::{KnownAccounts, Snapshot};
pub use stages::{
    is_injected, is_tractable, mutate, oversized, rejections_ahead_of_backstop, update, validate, workload,
};
