//! Prometheus metrics. Every label value comes from a closed set or from the policy, never from a pod.

use std::time::Duration;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::admission::{Fault, Outcome, Request, Route, Verdict};
use crate::decide::Action;
use crate::decide::stored::Lapse;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    reviews: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
    decisions: Family<DecisionLabels, Counter>,
    failed_open: Family<Labels<1>, Counter>,
    refused: Family<Labels<1>, Counter>,
    task_errors: Family<Labels<1>, Counter>,
    scan_findings: Family<Labels<1>, Gauge>,
    pub reachable: Gauge,
    pub certificate_expiry: Gauge,
    pub policy_stale: Gauge,
    pub log_lines_dropped: Counter,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct DecisionLabels {
    pool: String,
    mode: &'static str,
    action: &'static str,
    reason: &'static str,
    applied: bool,
    dry_run: bool,
}

/// Why a request or a connection got no review.
#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    Malformed,
    TooLarge,
    TooSlow,
    Evicted,
    Handshake,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::default();
        let seconds: fn() -> Histogram = || Histogram::new([0.0001, 0.000_25, 0.001, 0.005, 0.025, 0.1, 0.5, 2.0]);
        let durations = Family::new_with_constructor(seconds);
        registry.register(
            "runner_gate_review_duration_seconds",
            "Time from a review's first byte to its answer",
            durations.clone(),
        );
        let build: Family<Labels<1>, Gauge> = add(&mut registry, "runner_gate_build_info", "The running version");
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        let metrics = Self {
            durations,
            reviews: add(&mut registry, "runner_gate_reviews", "Reviews answered"),
            decisions: add(&mut registry, "runner_gate_decisions", "Decisions made, or held back by a mode"),
            failed_open: add(
                &mut registry,
                "runner_gate_fail_open",
                "Reviews admitted unchecked after an internal fault",
            ),
            refused: add(&mut registry, "runner_gate_refused_requests", "Requests and connections that got no review"),
            task_errors: add(&mut registry, "runner_gate_task_errors", "Failures of background tasks, which retry"),
            scan_findings: add(
                &mut registry,
                "runner_gate_scan_findings",
                "Pods that got past the webhook, at the last scan",
            ),
            reachable: add(
                &mut registry,
                "runner_gate_reachable",
                "1 if the API server reached both routes at the last self-check",
            ),
            certificate_expiry: add(
                &mut registry,
                "runner_gate_certificate_expiry_timestamp_seconds",
                "When the serving certificate expires",
            ),
            policy_stale: add(
                &mut registry,
                "runner_gate_policy_stale",
                "1 while the policy file is broken and the last good one is in use",
            ),
            log_lines_dropped: add(
                &mut registry,
                "runner_gate_log_lines_dropped",
                "Log lines lost to a stalled reader",
            ),
            registry,
        };
        metrics.start_at_zero();
        metrics
    }

    /// A counter that first appears at 1 shows no increase, and its alert would miss that first fault.
    fn start_at_zero(&self) {
        for fault in Fault::ALL {
            self.failed_open.get_or_create(&[("cause", fault.as_str())]).inc_by(0);
        }
        for refusal in [Refusal::Malformed, Refusal::TooLarge, Refusal::TooSlow, Refusal::Evicted, Refusal::Handshake] {
            self.refused.get_or_create(&[("cause", refusal.as_str())]).inc_by(0);
        }
        for route in Route::ALL {
            for verdict in [Verdict::Admitted, Verdict::Patched, Verdict::Rejected, Verdict::FailedOpen] {
                self.reviews.get_or_create(&[("route", route.as_str()), ("result", verdict.as_str())]).inc_by(0);
            }
        }
    }

    pub(super) fn record(&self, route: Route, request: &Request<'_>, outcome: &Outcome<'_>, took: Duration) {
        self.reviews.get_or_create(&[("route", route.as_str()), ("result", outcome.verdict().as_str())]).inc();
        self.durations.get_or_create(&[("route", route.as_str())]).observe(took.as_secs_f64());
        if let Some(fault) = outcome.fault {
            self.failed_open.get_or_create(&[("cause", fault.as_str())]).inc();
        }
        for decision in &outcome.decisions {
            let own = (decision.action != Action::Skip).then_some((decision.action, decision.reason));
            for (action, reason) in
                own.into_iter().chain(decision.skipped.iter().map(|(reason, _)| (Action::Skip, *reason)))
            {
                let labels = DecisionLabels {
                    pool: decision.pool.name.clone(),
                    mode: decision.pool.mode.as_str(),
                    action: action.as_str(),
                    reason: reason.as_str(),
                    applied: decision.is_applied(),
                    dry_run: request.dry_run == Some(true),
                };
                self.decisions.get_or_create(&labels).inc();
            }
        }
    }

    pub fn refused(&self, refusal: Refusal) {
        self.refused.get_or_create(&[("cause", refusal.as_str())]).inc();
    }

    pub fn task_errors(&self, task: &'static str) -> Counter {
        self.task_errors.get_or_create(&[("task", task)]).clone()
    }

    pub fn scan_found(&self, lapse: Lapse, count: usize) {
        self.scan_findings.get_or_create(&[("kind", lapse.as_str())]).set(count.try_into().unwrap_or(i64::MAX));
    }

    /// In the OpenMetrics text format.
    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text)
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Refusal {
    fn as_str(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::TooLarge => "too_large",
            Self::TooSlow => "too_slow",
            Self::Evicted => "evicted",
            Self::Handshake => "handshake",
        }
    }
}
