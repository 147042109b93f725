//! runner-gate is a Kubernetes admission webhook that puts CI job pods on their nodes, with the right
//! architecture and service account, and keeps other pods off those nodes.
//!
//! The product is the command; [`main`] is this library's whole public interface.

// Each module uses only those above it.
mod engine;

mod cluster;

mod files;

mod gitlab;

mod server;

mod commands;

#[cfg(feature = "harness")]
#[doc(hidden)]
pub mod harness;

pub use commands::main;
