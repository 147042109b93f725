//! Keeps the installation true: the loops that write certificates, filters, the backstop and Events.

mod apply;
pub mod backstop;
pub mod certificates;
mod claim;
mod events;
pub mod filters;
mod follower;
pub mod reload;
mod scan;
pub mod self_check;
mod start;
mod tasks;

pub use start::{Certificate, Schedule, start};
pub use tasks::Tasks;
