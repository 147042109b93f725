//! The metrics, the two logs and the ledger's recorder, together.

use std::io::{self, Write};
use std::time::Duration;

use super::audit;
use super::metrics::Metrics;
use super::sink::Sink;
use crate::engine::admission::{Outcome, Request, Route};
use crate::server::ledger::Recorder;

pub struct Telemetry {
    pub metrics: Metrics,
    pub recorder: Recorder,
    audit: Sink,
    log: Sink,
}

impl Telemetry {
    pub fn new(audit: impl Write + Send + 'static, log: impl Write + Send + 'static) -> io::Result<Self> {
        let metrics = Metrics::new();
        let dropped = &metrics.log_lines_dropped;
        let (audit, log) = (Sink::start(audit, dropped.clone())?, Sink::start(log, dropped.clone())?);
        Ok(Self { metrics, recorder: Recorder::default(), audit, log })
    }

    /// Takes over the process's logging and its panic hook.
    pub fn install(self) -> io::Result<Self> {
        let writer = self.log.clone();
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
            .map_err(io::Error::other)?;
        // A panic's message can quote the text that caused it, so only the place is logged.
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!(location = panic.location().map(ToString::to_string), "panic; please report it");
        }));
        Ok(self)
    }

    pub fn record(
        &self,
        route: Route,
        request: &Request<'_>,
        bound_pod: Option<&[u8]>,
        outcome: &Outcome<'_>,
        took: Duration,
    ) {
        self.metrics.record(route, request, outcome, took);
        self.recorder.record(request, bound_pod, outcome);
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
