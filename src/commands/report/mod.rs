//! Is it safe to enforce? Judges the ledger, and all that the cluster runs or would run, by one policy.

mod command;
mod coverage;
mod evidence;
mod findings;
mod simulation;
mod tally;
mod verdict;
mod volumes;

pub use command::{Args, run};
