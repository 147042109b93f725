//! The work behind the operator's commands: data in, findings out. Nothing here prints.

pub mod check;
mod daemon_sets;
pub mod doctor;
pub mod explain;
pub mod init;
mod pod_labels;
pub mod report;
