//! A million reviews, each of a differently named pod: any wrong answer, lost log line or growth in memory.

use std::sync::atomic::AtomicU32;

use crate::load::{CONNECTIONS, Load};
use crate::measure::resident_mib;
use crate::report::{Bound, Report, table};
use crate::support::{eventually, fixtures, shipped_policy};
use crate::webhooks::RunnerGate;
use crate::workload::{self, Review, USUAL_VARIABLES};

const REVIEWS: u32 = 1_000_000;
const READINGS: u32 = 10;

pub fn run(report: &mut Report) {
    let cluster = fixtures::cluster();
    let job = Review::of_job(&cluster, USUAL_VARIABLES);
    let (intruder, tolerant) = (Review::of_intruder(&cluster), Review::of_tolerant_pod(&cluster));
    let gate = RunnerGate::start_with(&cluster, &shipped_policy(), cluster.webhook_port, &["--ledger-interval=1s"]);
    workload::assert_injected("runner-gate", &job.patched(&gate.endpoint().ask(&job)));
    let load = Load::new(gate.endpoint(), &[&job, &intruder, &job, &tolerant], CONNECTIONS);

    let count = |name: &str, labels: &[&str]| gate.server.metric(&format!("runner_gate_{name}_total"), labels);
    // The API server's first handshakes may fail, before it has learnt the new CA.
    let refused_at_start = count("refused_requests", &[]);

    let serials = AtomicU32::new(0);
    let readings: Vec<f64> = (1..=READINGS)
        .map(|reading| {
            load.send_while(&serials, |serial| serial < REVIEWS / READINGS * reading);
            resident_mib(&gate.server.process)
        })
        .collect();

    for (action, share) in [("inject", 2), ("reject", 4), ("steer", 4)] {
        assert!(count("decisions", &[&format!("action=\"{action}\"")]) >= f64::from(REVIEWS / share), "{action}");
    }
    let dropped = count("log_lines_dropped", &[]);
    eventually("an audit line for each decision", || gate.audit_lines() as f64 + dropped == count("decisions", &[]));

    let rows =
        (1..).zip(&readings).map(|(reading, mib)| [(REVIEWS / READINGS * reading).to_string(), format!("{mib:.2}")]);
    table(["Reviews so far", "Resident memory, MiB"], rows);
    let errors = count("fail_open", &[]) + count("refused_requests", &[]) - refused_at_start + dropped;
    report.target("A million reviews: errors and lost log lines", errors, Bound::AtMost(0.0));
    let growth = readings.iter().copied().fold(0.0, f64::max) - readings[0];
    report.target("A million reviews: growth after the first tenth, MiB", growth, Bound::AtMost(1.0));
}
