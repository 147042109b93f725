//! GitLab Runner's side: its configuration, wherever it is kept, and the jobs that it would make.
//!
//! Those files hold tokens and cache credentials. Only the fields that are named here are shown, and an error gives
//! a line number and never a line.

mod chart;
mod config;
mod environment;
mod executor;
pub mod files;
mod job;
mod labels;
pub mod leftovers;
mod manager;
mod operator;
mod pod;
mod pod_spec;
pub mod workloads;

pub use executor::{Executor, Feature, Overwrite};
pub use job::{NextJob, next_jobs};
pub use labels::LabelSource;
pub use manager::Manager;
