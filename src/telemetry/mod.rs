//! What the server tells its operator: decisions on stdout, its own state on stderr, and metrics.

mod audit;
mod metrics;
mod sink;

use std::time::Duration;

pub use metrics::{Metrics, Refusal};
use sink::Sink;

use crate::admission::{Outcome, Request, Route};

pub struct Telemetry {
    pub metrics: Metrics,
    audit: Sink,
    log: Sink,
}

impl Telemetry {
    /// Takes over the process's logging and its panic hook.
    pub fn install() -> std::io::Result<Self> {
        let metrics = Metrics::new();
        let audit = Sink::start(std::io::stdout(), metrics.log_lines_dropped.clone())?;
        let log = Sink::start(std::io::stderr(), metrics.log_lines_dropped.clone())?;
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt()
            .json()
            .flatten_event(true)
            .with_target(false)
            .with_writer(move || writer.clone())
            .finish();
        // Libraries log request and response bodies, and each of their failures reaches us as an error anyway.
        let ours =
            tracing_subscriber::filter::Targets::new().with_target(env!("CARGO_CRATE_NAME"), tracing::Level::INFO);
        tracing::subscriber::set_global_default(tracing_subscriber::layer::SubscriberExt::with(subscriber, ours))
            .map_err(std::io::Error::other)?;
        // A panic's message can quote the text that caused it, so only the place is logged.
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!(location = panic.location().map(ToString::to_string), "panic; please report it");
        }));
        Ok(Self { metrics, audit, log })
    }

    pub fn record(&self, route: Route, request: &Request<'_>, outcome: &Outcome<'_>, took: Duration) {
        self.metrics.record(route, request, outcome, took);
        for line in audit::lines(request, outcome) {
            self.audit.push(&line);
        }
    }

    /// Gives queued lines a moment to be written before the process ends.
    pub fn flush(&self) {
        for sink in [&self.audit, &self.log] {
            sink.wait_until_written(Duration::from_secs(1));
        }
    }
}
