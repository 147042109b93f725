//! The work behind the operator's commands: data in, findings out. Nothing here prints.

pub mod check;
pub mod doctor;
pub mod explain;
mod failure;
pub mod init;
pub mod report;
mod scheduling;
