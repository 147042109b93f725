//! A bounded summary of decisions that outlives the replicas. `report` judges it again.

mod book;
mod recorder;
mod sample;

pub use book::{Batch, HEARTBEAT_SECONDS, KEY, Ledger, Line, Tally, Unreadable, marks};
pub use recorder::Recorder;
pub use sample::{JOBS, Sample, outline, workload};
