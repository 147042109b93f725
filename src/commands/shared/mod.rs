//! What several commands use.

pub mod daemon_sets;
pub mod options;
pub mod output;
pub mod pod_labels;
