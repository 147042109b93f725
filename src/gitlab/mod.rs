//! What is known of GitLab Runner: the pods that a configuration makes, and why its jobs fail.

pub mod failure;
pub mod runner;
