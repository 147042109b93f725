//! The server's engine on files, with no cluster.

mod command;
mod documents;
mod inputs;
mod judge;
mod request;
mod runners;

pub(super) use request::{creation, likely_creator};
pub(super) use runners::{NextJob, next_job};

pub use command::{Args, run};
pub(super) use judge::Verdict;
