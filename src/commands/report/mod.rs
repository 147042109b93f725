//! Is it safe to enforce? Judges the ledger, and all that the cluster runs or would run, by one policy.

mod command;
mod coverage;
mod difference;
mod evidence;
mod findings;
mod page;
mod predictions;
mod recorded;
mod running;
mod simulation;
mod tally;
mod verdict;
mod volumes;

pub use command::{Args, run};
