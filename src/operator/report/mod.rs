//! Is it safe to enforce? Judges the ledger, and all that the cluster runs or would run, by one policy.

mod coverage;
mod evidence;
mod findings;
mod simulation;
mod tally;
mod verdict;
mod volumes;

pub use findings::{Offender, PoolReport, Report, Safety, Seen};
pub use verdict::report;
