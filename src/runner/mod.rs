//! GitLab Runner's side: its configuration, and its managers in a cluster.

mod config;
pub mod managers;

pub use config::{Executor, Manager};
