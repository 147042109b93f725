//! Why a job failed or waits, and what to change.

mod explanation;
mod forbidden;
mod log;
mod pod;

pub use explanation::{Certainty, Explanation, Status, table_of_causes};
pub use log::of_log;
pub use pod::{Job, events, of_job};
