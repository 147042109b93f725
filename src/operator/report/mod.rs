//! Is it safe to enforce? Judges the ledger and the cluster's workloads by one policy.

mod coverage;
mod evidence;
mod findings;
mod trial;
mod verdict;

pub use findings::{Offender, PoolReport, Report, Seen, Verdict};
pub use verdict::report;
