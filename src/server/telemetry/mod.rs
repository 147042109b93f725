//! What the server tells its operator: decisions on stdout, its own state on stderr, and metrics.

mod audit;
mod metrics;
mod queue;
mod recording;
mod sink;

pub use metrics::Refusal;
pub use recording::Telemetry;
