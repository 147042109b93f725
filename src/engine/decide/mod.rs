//! The engine: rules, cluster facts and a request in; decisions out. What needs the nodes is here, as plain Rust.

mod account;
mod allow_list;
mod budget;
mod confine;
mod constraints;
mod decision;
mod engine;
mod facts;
mod guard;
mod hosts;
mod inject;
mod platform;
mod reach;
mod rejection;
mod reservation;
mod restore;
pub mod scheduling;
mod snapshot;
pub mod stored;

pub use account::edits as account_edits;
pub use allow_list::AllowLists;
pub use budget::StepBudget;
pub use decision::Decision;
pub use engine::Engine;
pub use facts::{Account, Accounts, Node, Nodes};
pub use rejection::{application, exception_for};
pub use restore::restore;
pub use snapshot::{KnownAccounts, Snapshot};
