//! Tests that run a command, with no cluster.

#[path = "../cases/mod.rs"]
mod cases;
#[path = "../support/mod.rs"]
mod support;

mod check;
mod init;
mod tool_script;
