//! Why a job failed or waits, and what to change.

mod explanation;
mod forbidden;
mod log;
mod pod;

pub use explanation::{Explanation, Verdict};
pub use log::{MAX_LOG_BYTES, of_log};
pub use pod::{Job, of_job};
