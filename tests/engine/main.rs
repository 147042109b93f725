//! Tests that need no cluster.

#[path = "../cases/mod.rs"]
mod cases;
#[path = "../support/mod.rs"]
mod support;

mod allocations;
mod check;
mod init;
mod named_cases;
mod policy_files;
mod properties;
mod reviews;
mod router;
mod tool_script;
