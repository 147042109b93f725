//! Why a job failed or waits. One table of causes serves logs, pods, Events, `doctor` and the docs.

mod cause;
pub mod log;
pub mod pod;

pub use cause::{Cause, Diagnosis, Source, diagnose};
