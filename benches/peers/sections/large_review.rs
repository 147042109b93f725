//! Whether a review's time grows faster than its size.

use crate::load::{self, CONNECTIONS, Load};
use crate::report::{Bound, Report, table};
use crate::support::{fixtures, shipped_policy};
use crate::webhooks::RunnerGate;
use crate::workload::{self, Review, USUAL_VARIABLES};

/// Enough to make the review ten times the usual size.
const MANY_VARIABLES: usize = 950;

pub fn run(report: &mut Report) {
    let cluster = fixtures::cluster();
    let [usual, large] = [USUAL_VARIABLES, MANY_VARIABLES].map(|variables| Review::of_job(&cluster, variables));
    assert!(large.kilobytes() >= 10.0 * usual.kilobytes(), "{} KB against {}", large.kilobytes(), usual.kilobytes());
    let gate = RunnerGate::start(&cluster, &shipped_policy());
    workload::assert_injected("runner-gate", &large.patched(&gate.endpoint().ask(&large)));

    let mut loads = [(&usual, 1), (&large, 1), (&usual, CONNECTIONS), (&large, CONNECTIONS)]
        .map(|(review, connections)| Load::new(gate.endpoint(), &[review], connections));
    load::interleave(&mut loads);

    let [usual_alone, large_alone, usual_busy, large_busy] = &loads;
    let rows = [(&usual, usual_alone, usual_busy), (&large, large_alone, large_busy)].map(|(review, alone, busy)| {
        [format!("{:.1}", review.kilobytes()), alone.median_micros.with_range(), busy.cpu_micros().with_range()]
    });
    table(["Review, KB", "Round trip on one connection, µs", "CPU a review on 16 connections, µs"], rows);

    let time = large_alone.median_micros.median() / usual_alone.median_micros.median();
    report.target("Ten times the size: round trip ÷ the usual", time, Bound::AtMost(10.0));
    let cpu = large_busy.cpu_against(usual_busy).median();
    report.target("Ten times the size: CPU ÷ the usual", cpu, Bound::AtMost(10.0));
}
