//! Tests that run a command, with no cluster.

#[path = "../cases/mod.rs"]
mod cases;
#[path = "../support/mod.rs"]
mod support;

mod advice;
mod check;
mod drafts;
mod explain;
mod export;
mod init;
mod oversights;
mod repositories;
mod runner_settings;
mod runners;
mod tool_script;
