//! Prometheus metrics. Every label value comes from a closed set or from the policy, never from a pod.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use strum::{IntoStaticStr, VariantArray};

use super::queue::Queue;
use crate::cluster::unix_seconds;
use crate::engine::admission::{Fault, Outcome, Request, ReviewResult, Route};
use crate::engine::decide::stored::Violation;
use crate::engine::policy::{Policy, Pool};
use crate::engine::rules::{Action, Reason};
use crate::gitlab::failure::Cause;

/// The decisions that the dashboard counts.
const COUNTED: [(Action, &[Reason]); 5] = [
    (Action::Inject, &[Reason::Job]),
    (Action::Confine, &[Reason::Confined]),
    (Action::Steer, &[Reason::ToleratesPool]),
    (Action::Skip, &[Reason::AccountMissing, Reason::AccountUnusable, Reason::Conflict, Reason::TolerationForbidden]),
    (
        Action::Reject,
        &[
            Reason::AimsAtPool,
            Reason::ToleratesPool,
            Reason::NodeName,
            Reason::Binding,
            Reason::UnlabelledNode,
            Reason::AccountReserved,
            Reason::AccountNotAllowed,
            Reason::LeavesPool,
            Reason::Oversized,
        ],
    ),
];

type Labels<const N: usize> = [(&'static str, &'static str); N];
type Histograms<L> = Family<L, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    reviews: Family<Labels<2>, Counter>,
    durations: Histograms<Labels<1>>,
    decisions: Family<DecisionLabels, Counter>,
    job_waits: Histograms<[(&'static str, String); 1]>,
    job_failures: Family<[(&'static str, String); 2], Counter>,
    jobs_waiting: Family<[(&'static str, String); 1], Gauge>,
    oldest_wait: Family<[(&'static str, String); 1], Gauge>,
    pub queue: Queue,
    failed_open: Family<Labels<1>, Counter>,
    refused: Family<Labels<1>, Counter>,
    task_errors: Family<Labels<1>, Counter>,
    scan_findings: Family<Labels<1>, Gauge>,
    facts_age: Family<Labels<1>, Gauge>,
    unpublished: Family<Labels<1>, Gauge>,
    /// Has no series while the self-check is off.
    reachable: Family<Labels<0>, Gauge>,
    pub certificate_expiry: Gauge,
    pub policy_stale: Gauge,
    pub suspended: Gauge,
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
#[derive(Clone, Copy, Debug, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Refusal {
    Malformed,
    TooLarge,
    TooSlow,
    Evicted,
    Handshake,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("runner_gate");
        let seconds: fn() -> Histogram = || Histogram::new([0.0001, 0.000_25, 0.001, 0.005, 0.025, 0.1, 0.5, 2.0]);
        let durations = Family::new_with_constructor(seconds);
        registry.register(
            "review_duration_seconds",
            "Time from a review's first byte to its answer",
            durations.clone(),
        );
        let waits: fn() -> Histogram = || Histogram::new([2.0, 5.0, 15.0, 30.0, 60.0, 120.0, 180.0, 300.0, 600.0]);
        let job_waits = Family::new_with_constructor(waits);
        registry.register("job_wait_seconds", "Time from the creation of a job's pod until it runs", job_waits.clone());
        let build: Family<Labels<1>, Gauge> = add(&mut registry, "build_info", "The running version");
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        let to = &mut registry;
        let metrics = Self {
            durations,
            job_waits,
            job_failures: add(
                to,
                "job_failures",
                "Jobs whose pod never started or was killed, for a reason that the cluster knows",
            ),
            jobs_waiting: add(to, "jobs_waiting", "Job pods that have not started yet"),
            oldest_wait: add(to, "job_oldest_wait_seconds", "How long the oldest of those has waited"),
            queue: Queue::default(),
            reviews: add(to, "reviews", "Reviews answered"),
            decisions: add(to, "decisions", "Decisions made, or held back by a mode"),
            failed_open: add(to, "fail_open", "Reviews admitted unchecked after an internal fault"),
            refused: add(to, "refused_requests", "Requests and connections that got no review"),
            task_errors: add(to, "task_errors", "Failures of background tasks, which retry"),
            scan_findings: add(to, "scan_findings", "Pods that got past the webhook, at the last scan"),
            facts_age: add(to, "facts_age_seconds", "Time since the API server last vouched for these facts"),
            unpublished: add(
                to,
                "rules_unpublished",
                "1 while the filters, the backstop or native injection are not what the policy asks for",
            ),
            reachable: add(to, "reachable", "1 if the API server reached both routes at the last self-check"),
            certificate_expiry: add(to, "certificate_expiry_timestamp_seconds", "When the serving certificate expires"),
            policy_stale: add(to, "policy_stale", "1 while the policy file is broken and the last good one is in use"),
            suspended: add(to, "suspended", "1 between `runner-gate suspend` and `runner-gate resume`"),
            log_lines_dropped: add(to, "log_lines_dropped", "Log lines lost to a stalled reader"),
            registry,
        };
        metrics.start_at_zero();
        metrics
    }

    /// A counter that first appears at 1 shows no increase, and its alert would miss that first fault.
    fn start_at_zero(&self) {
        for fault in Fault::VARIANTS {
            self.failed_open.get_or_create(&[("cause", fault.into())]).inc_by(0);
        }
        for refusal in Refusal::VARIANTS {
            self.refused.get_or_create(&[("cause", refusal.into())]).inc_by(0);
        }
        for (route, result) in itertools::iproduct!(Route::VARIANTS, ReviewResult::VARIANTS) {
            self.reviews.get_or_create(&[("route", route.into()), ("result", result.into())]).inc_by(0);
        }
    }

    pub(super) fn record(&self, route: Route, request: &Request<'_>, outcome: &Outcome<'_>, took: Duration) {
        self.reviews.get_or_create(&[("route", route.into()), ("result", outcome.verdict().into())]).inc();
        self.durations.get_or_create(&[("route", route.into())]).observe(took.as_secs_f64());
        if let Some(fault) = outcome.fault {
            self.failed_open.get_or_create(&[("cause", fault.into())]).inc();
        }
        for decision in &outcome.decisions {
            let own = (decision.action != Action::Skip).then_some((decision.action, decision.reason));
            for (action, reason) in
                own.into_iter().chain(decision.skipped.iter().map(|(reason, _)| (Action::Skip, *reason)))
            {
                let labels = DecisionLabels {
                    pool: decision.pool.name.clone(),
                    mode: decision.mode().into(),
                    action: action.into(),
                    reason: reason.into(),
                    applied: decision.is_applied(),
                    dry_run: request.dry_run == Some(true),
                };
                self.decisions.get_or_create(&labels).inc();
            }
        }
    }

    /// Starts the pool's series at zero. A counter that first appears at 5 shows no increase.
    fn expect(&self, pool: &Pool) {
        drop(self.job_waits.get_or_create(&[("pool", pool.name.clone())]));
        for cause in Cause::all().iter().filter(|cause| cause.shows_in_pod()) {
            self.job_failures.get_or_create(&[("pool", pool.name.clone()), ("cause", cause.name().into())]).inc_by(0);
        }
        for (action, reasons) in COUNTED {
            for reason in reasons {
                let mode = if reason.is_an_account_rule() { pool.account_mode } else { pool.mode };
                let labels = DecisionLabels {
                    pool: pool.name.clone(),
                    mode: mode.into(),
                    action: action.into(),
                    reason: reason.into(),
                    applied: action.is_taken_in(mode),
                    dry_run: false,
                };
                self.decisions.get_or_create(&labels).inc_by(0);
            }
        }
    }

    /// Only the replica that watches jobs has these series.
    fn measure_queue(&self, policy: &Policy) {
        self.jobs_waiting.clear();
        self.oldest_wait.clear();
        let Some(by_pool) = self.queue.by_pool(unix_seconds()) else { return };
        for pool in &policy.pools {
            let waiting = by_pool.get(&pool.name).copied().unwrap_or_default();
            let labels = [("pool", pool.name.clone())];
            self.jobs_waiting.get_or_create(&labels).set(waiting.jobs.try_into().unwrap_or(i64::MAX));
            self.oldest_wait.get_or_create(&labels).set(waiting.oldest_seconds.cast_signed());
        }
    }

    pub fn job_waited(&self, pool: &str, seconds: u64) {
        self.job_waits.get_or_create(&[("pool", pool.into())]).observe(seconds as f64);
    }

    pub fn job_failed(&self, pool: &str, cause: &str) {
        self.job_failures.get_or_create(&[("pool", pool.into()), ("cause", cause.into())]).inc();
    }

    pub fn refused(&self, refusal: Refusal) {
        self.refused.get_or_create(&[("cause", refusal.into())]).inc();
    }

    pub fn task_errors(&self, task: &'static str) -> Counter {
        self.task_errors.get_or_create(&[("task", task)]).clone()
    }

    pub fn reachable(&self) -> Gauge {
        self.reachable.get_or_create(&[]).clone()
    }

    /// Whether the API server reaches the webhook. With the self-check off, it is taken to.
    pub fn is_reachable(&self) -> bool {
        self.reachable.get(&[]).is_none_or(|gauge| gauge.get() == 1)
    }

    pub fn unpublished(&self, part: &'static str, is_so: bool) {
        self.unpublished.get_or_create(&[("part", part)]).set(is_so.into());
    }

    pub fn forget_scan(&self) {
        self.scan_findings.clear();
    }

    pub fn scan_found(&self, violation: Violation, count: usize) {
        self.scan_findings.get_or_create(&[("kind", violation.into())]).set(count.try_into().unwrap_or(i64::MAX));
    }

    /// Renders the metrics in the OpenMetrics text format. `confirmed` is when each kind of fact was last current.
    pub fn encode(
        &self,
        policy: &Policy,
        confirmed: &BTreeMap<&'static str, Instant>,
    ) -> Result<String, std::fmt::Error> {
        policy.pools.iter().for_each(|pool| self.expect(pool));
        self.measure_queue(policy);
        for (kind, when) in confirmed {
            self.facts_age.get_or_create(&[("kind", kind)]).set(when.elapsed().as_secs().cast_signed());
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text)
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
