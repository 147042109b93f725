//! The running webhook: its listeners, the loops that keep the installation true, and what it records.

// Each module uses only those above it.
pub mod certs;

pub mod ledger;

pub mod telemetry;

mod state;

pub mod http;

pub mod control;

pub use state::State;
