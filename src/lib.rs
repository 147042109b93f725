//! runner-gate is a Kubernetes admission webhook that puts CI job pods on their nodes, with the right
//! architecture and service account, and keeps other pods off those nodes.
//!
//! The product is the command; [`main`] is this library's whole public interface.
//!
//! Modules depend one way: `cli` → `server`, `cluster` → `admission`, `cel` → `decide` → `policy`, `pod`.
//! From `admission` down there is no clock, logging or I/O, so every command shares one engine.

mod admission;
mod cel;
mod certs;
mod cli;
mod cluster;
mod decide;
mod documents;
mod files;
mod pod;
mod policy;
mod runner_config;
mod server;
mod state;
mod telemetry;
#[doc(hidden)]
pub mod testing;
mod text;

pub use cli::main;
