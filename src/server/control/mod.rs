//! Keeps the installation true: the loops that write certificates, filters, the API server's own rules, the ledger and Events.

mod apply;
pub mod backstop;
pub mod certificates;
mod events;
mod facts;
pub mod filters;
mod follow;
pub mod injection;
mod job_events;
mod ledger;
pub mod membership;
mod publisher;
mod reconciler;
pub mod reload;
mod retry;
mod scan;
pub mod self_check;
mod start;
pub mod suspension;
pub mod switches;
mod tasks;

pub use start::{Settings, run};
