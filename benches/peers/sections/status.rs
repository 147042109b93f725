//! The time and memory of `runner-gate status`, and the server's memory, with a long queue on a large cluster.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::measure::{Samples, peak_mib, run_to_end};
use crate::report::{Bound, Report, table};
use crate::support::fixtures::{self, Merge, RUNNER};
use crate::support::{Cluster, Server, binary, shipped_policy, wait_up_to};
use crate::workload::{self, JOB_NAMESPACE, USUAL_VARIABLES};

const NODES: usize = 2000;
const PODS: usize = 20_000;
const JOBS: usize = 2000;
const RUNS: usize = 5;

pub fn run(report: &mut Report) {
    let cluster = fixtures::cluster();
    std::thread::scope(|scope| {
        for half in [0..NODES / 2, NODES / 2..NODES] {
            scope.spawn(|| half.for_each(|index| drop(cluster.api.send("POST", "/api/v1/nodes", &node(index)).ok())));
        }
    });
    let server = Server::start(&cluster, &shipped_policy(), &[]);
    let app = cluster.api.try_pod("apps", &fixtures::nginx().named("an-app").with_spec(json!({"nodeName": "n1"}))).ok();
    cluster.etcd.store_copies(&app.with(json!({"status": {"phase": "Running"}})), PODS - JOBS);
    store_waiting_jobs(&cluster);
    wait_up_to(Duration::from_secs(300), "the server to see the queue", || {
        server.try_metric("runner_gate_jobs_waiting", &[]).filter(|jobs| *jobs == JOBS as f64).ok_or("too few")
    });
    assert_eq!(cluster.runner_gate(&["status", "-o=json"]).json()["pools"][0]["waiting"], JOBS);

    let run = |_| run_to_end(Command::new(binary()).arg("status").env("KUBECONFIG", cluster.kubeconfig()), 1);
    let runs: Vec<(f64, f64)> = (0..RUNS).map(run).collect();
    let seconds: Samples = runs.iter().map(|(seconds, _)| *seconds).collect();
    let peak = runs.iter().map(|(_, mib)| *mib).fold(0.0, f64::max);
    let of_server = peak_mib(&server.process);
    println!("\n{NODES} nodes and {PODS} pods, of which {JOBS} are waiting jobs, no two alike.");
    table(
        ["Seconds", "Peak memory, MiB", "The server's, MiB"],
        [[seconds.with_range(), format!("{peak:.0}"), format!("{of_server:.0}")]],
    );
    report.target("status: seconds", seconds.median(), Bound::AtMost(10.0));
    report.target("status: peak memory, MiB", peak, Bound::AtMost(100.0));
    report.target("The server with that queue: peak memory, MiB", of_server, Bound::AtMost(64.0));
}

fn node(index: usize) -> Value {
    let name = format!("n{index}");
    if index.is_multiple_of(2) { fixtures::dedicated_node(&name) } else { fixtures::node(&name, "amd64", &[], &[]) }
}

/// Each asks for another amount, so that each needs an analysis of its own.
fn store_waiting_jobs(cluster: &Cluster) {
    let job = cluster.api.acting_as(RUNNER).try_pod(JOB_NAMESPACE, &workload::job(USUAL_VARIABLES)).ok();
    let condition = json!({
        "type": "PodScheduled", "status": "False", "reason": "Unschedulable",
        "message": "0/2008 nodes are available: 2008 Insufficient cpu.",
    });
    for index in 0..JOBS {
        let name = format!("runner-a-project-{index}-concurrent-0-x");
        let mut job =
            job.clone().named(&name).with(json!({"metadata": {"uid": name}, "status": {"conditions": [condition]}}));
        job["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": (100 + index).to_string()}});
        cluster.etcd.store_copies(&job, 1);
    }
}
