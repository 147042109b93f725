//! How the time of `runner-gate report` grows with the ledger.

use std::time::Instant;

use serde_json::{Value, json};

use crate::measure::Samples;
use crate::report::{Bound, Report, table};
use crate::support::fixtures::{self, DEVELOPER};
use crate::support::{Cluster, Server, eventually, shipped_policy};

const LINES: [usize; 2] = [80, 800];
const RUNS: usize = 9;

pub fn run(report: &mut Report) {
    let cluster = fixtures::cluster();
    let mut server = Server::start(&cluster, &shipped_policy(), &["--ledger-interval=100ms"]);
    cluster.api.acting_as(DEVELOPER).create_pod("apps", &fixtures::intruder()).assert_rejected("names its taint");
    let stored = || {
        let text = cluster.api.get(Cluster::LEDGER).body["data"]["ledger.json"].take();
        serde_json::from_str::<Value>(text.as_str().unwrap_or("null")).unwrap()
    };
    eventually("the ledger", || stored()["lines"][0].is_object());
    server.process.kill();
    let mut ledger = stored();
    let line = ledger["lines"][0].take();
    let seconds = LINES.map(|count| {
        let renamed = |index: usize| {
            let mut line = line.clone();
            line["workload"] = json!(format!("Deployment web-{index}"));
            line
        };
        ledger["lines"] = (0..count).map(renamed).collect();
        cluster.api.send("PATCH", Cluster::LEDGER, &json!({"data": {"ledger.json": ledger.to_string()}})).ok();
        let time = |_| {
            let started = Instant::now();
            let ran = cluster.runner_gate(&["report", "--output=json"]);
            let took = started.elapsed().as_secs_f64();
            assert_eq!(ran.json()["pools"][0]["workloads"].as_array().unwrap().len(), count);
            took
        };
        (0..RUNS).map(time).collect::<Samples>().median()
    });
    table(
        ["Workloads in the ledger", "Seconds"],
        [0, 1].map(|index| [LINES[index].to_string(), format!("{:.2}", seconds[index])]),
    );
    report.target("report: time at ten times the ledger ÷ before", seconds[1] / seconds[0], Bound::AtMost(10.0));
}
