//! Tests that need no cluster and start no process.

#[path = "../cases/mod.rs"]
mod cases;
#[path = "../support/mod.rs"]
mod support;

mod allocations;
mod job_authors;
mod named_cases;
mod policy_files;
mod properties;
mod recordings;
mod reviews;
mod router;
mod stranding;
