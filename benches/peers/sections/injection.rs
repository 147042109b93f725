//! The CPU and memory that each webhook spends on injecting a job.

use crate::load::{self, CONNECTIONS, Load};
use crate::measure::{code_mib, peak_mib};
use crate::report::{Bound, Report, table};
use crate::support::{Cluster, fixtures, free_port, shipped_policy};
use crate::webhooks::{Peer, RunnerGate};
use crate::workload::{self, Review, USUAL_VARIABLES};

const NAMES: [&str; 5] = ["The floor", "runner-gate", "runner-gate, no ledger", "OPA", "OPA, `GOGC=800`"];

pub fn run(report: &mut Report) {
    let cluster = fixtures::cluster();
    let review = Review::of_job(&cluster, USUAL_VARIABLES);
    let gate = RunnerGate::start(&cluster, &shipped_policy());
    let forgetful = RunnerGate::start_with(&cluster, &shipped_policy(), free_port(), &["--ledger-interval=0s"]);
    let floor = Peer::floor(&workload::patch_of(&gate.endpoint().ask(&review)));
    let (opa, roomy_opa) = (Peer::opa(100), Peer::opa(800));

    let endpoints = [floor.endpoint(), gate.endpoint(), forgetful.endpoint(), opa.endpoint(), roomy_opa.endpoint()];
    for (name, endpoint) in NAMES.iter().zip(&endpoints) {
        workload::assert_injected(name, &review.patched(&endpoint.ask(&review)));
    }
    let mut loads = endpoints.map(|endpoint| Load::new(endpoint, &[&review], CONNECTIONS));
    load::interleave(&mut loads);
    assert_eq!(gate.server.metric("runner_gate_log_lines_dropped_total", &[]), 0.0, "dropping logs is cheaper");

    println!("\nA review of {:.1} KB, on {CONNECTIONS} connections.", review.kilobytes());
    let rows = NAMES.iter().zip(&loads).map(|(name, load)| {
        [
            name.to_string(),
            load.cpu_micros().with_range(),
            load.cpu_against(&loads[0]).with_range(),
            format!("{:.1}", peak_mib(load.endpoint.process)),
            format!("{:.1}", code_mib(load.endpoint.process)),
            format!("{:.0}", load.per_second.median()),
            format!("{:.2}", load.median_micros.median() / 1000.0),
            format!("{:.2}", load.p99_micros.median() / 1000.0),
        ]
    });
    table(
        [
            "Webhook",
            "CPU a review, µs",
            "÷ the floor",
            "Peak memory, MiB",
            "Of which code",
            "Reviews a second",
            "Median, ms",
            "p99, ms",
        ],
        rows,
    );

    let [_, gate, forgetful, opa, _] = &loads;
    assert!(cluster.api.get(Cluster::LEDGER).ok().to_string().contains("inject"), "the ledger counted no job");
    report.target_of_turns(
        "CPU for an injection: with the ledger ÷ without",
        &gate.cpu_against(forgetful),
        Bound::AtMost(1.1),
    );
    report.target_of_turns("CPU for an injection: OPA ÷ runner-gate", &opa.cpu_against(gate), Bound::AtLeast(20.0));
    let [_, gate, _, opa, _] = loads.each_ref().map(|load| peak_mib(load.endpoint.process));
    report.target("Peak memory: OPA ÷ runner-gate", opa / gate, Bound::AtLeast(2.0));
}
