//! What several commands use.

pub mod daemon_sets;
pub mod diff;
pub mod judge;
pub mod options;
pub mod output;
pub mod pod_labels;
pub mod request;
