//! A bounded summary of decisions that outlives the replicas. `report` judges it again.

mod format;
mod gaps;
mod line;
mod recorder;
mod sample;
pub mod scope;
mod stored;

pub use format::{Batch, HEARTBEAT_SECONDS, KEY, Ledger, Unreadable};
pub use gaps::joined;
pub use line::{Line, Operation, Tally};
pub use recorder::Recorder;
pub use sample::{JOBS, Sample, workload};
pub use stored::read;
