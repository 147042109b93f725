//! Why a job failed or waits, and what to change.

mod command;
mod explanation;
mod log;
mod pod;

pub use command::{Args, run};
