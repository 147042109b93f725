//! The server's engine on files, with no cluster.

mod documents;
mod judge;
mod report;
mod request;
mod runners;

pub use judge::{Judgement, Verdict};
pub use report::{Summary, check};
pub use request::Defaults;
pub(super) use request::{creation, likely_creator};
pub(super) use runners::{NextJob, next_job};
