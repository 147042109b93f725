//! runner-gate is a Kubernetes admission webhook that puts CI job pods on their nodes, with the right
//! architecture and service account, and keeps other pods off those nodes.
//!
//! The product is the command; [`main`] is this library's whole public interface.

// Each module uses only those above it.
mod text;

mod policy;

mod pod;

mod rules;

mod decide;
mod native;

// Up to and including this one there is no async, clock, logging or I/O.
mod admission;

mod certs;
mod ledger;
mod telemetry;

mod server;

mod cluster;

mod failure;

mod control;

mod gitops;

mod runner;

mod operator;

mod cli;
#[cfg(feature = "harness")]
#[doc(hidden)]
pub mod harness;

pub use cli::main;
