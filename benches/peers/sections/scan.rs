//! What one round of scans by two replicas costs the API server, beside release 0.1.0.

use std::path::Path;
use std::time::Duration;

use serde_json::json;

use crate::measure::{Samples, cpu_time};
use crate::report::{Bound, Report, table};
use crate::support::fixtures::{self, Merge};
use crate::support::{Cluster, Server, binary, eventually, free_port, metric, released, shipped_policy, wait_up_to};

const PODS: usize = 20_000;
const ROUNDS: usize = 3;
/// The default `--scan-interval` of release 0.1.0, and today's.
const MINUTES_APART: [f64; 2] = [5.0, 10.0];

pub fn run(report: &mut Report) {
    let released = released("0.1.0").join("runner-gate");
    let cluster = fixtures::cluster();
    let pod = cluster.api.create_pod("apps", &fixtures::job().with_spec(json!({"nodeName": "general-amd64"}))).ok();
    cluster.etcd.store_copies(&pod, PODS - 1);
    eventually("the API server's cache", || {
        cluster.api.get("/api/v1/pods?resourceVersion=0&fieldSelector=metadata.name=none").is_ok()
    });

    let mut seconds = [Samples::default(), Samples::default()];
    for _ in 0..ROUNDS {
        seconds[0].push(round(&cluster, &released, 2, &[]));
        // The watch of jobs lists these pods too, once, which is no part of a scan.
        seconds[1].push(round(&cluster, &binary(), 1, &["--job-events=false"]));
    }
    println!("\nTwo replicas and {PODS} pods.");
    table(
        ["Release", "API server's CPU for one round, s"],
        ["0.1.0", "Today"].into_iter().zip(&seconds).map(|(name, seconds)| [name.into(), seconds.with_range()]),
    );
    report.target(
        "Scans: API server's CPU over time ÷ release 0.1.0",
        (seconds[1].median() / MINUTES_APART[1]) / (seconds[0].median() / MINUTES_APART[0]),
        Bound::AtMost(0.5),
    );
}

/// Each replica scans as it starts, if it scans at all.
fn round(cluster: &Cluster, binary: &Path, scanners: usize, flags: &[&str]) -> f64 {
    let lists = || {
        metric(&cluster.api.metrics(), "apiserver_request_total", &[r#"resource="pods""#, r#"verb="LIST""#]).unwrap()
    };
    let before = cpu_time(&cluster.api_server);
    let mut replicas = [(); 2].map(|()| {
        let mut replica = Server::spawn_binary(
            binary,
            cluster,
            &shipped_policy(),
            free_port(),
            &[flags, &["--self-check-interval=0s", "--shutdown-delay=0s"]].concat(),
            None,
        );
        replica.wait_until_ready();
        replica
    });
    let scanned =
        || replicas.iter().filter(|replica| replica.try_metric("runner_gate_scan_findings", &[]).is_some()).count();
    // On a slow machine this outlasts the tests' patience.
    wait_up_to(Duration::from_secs(600), "the scans", || (scanned() == scanners).then_some(()).ok_or("too few"));
    let spent = cpu_time(&cluster.api_server) - before;
    assert_eq!(lists(), lists(), "a replica is still listing pods");
    replicas.iter().for_each(|replica| replica.process.signal("TERM"));
    replicas.iter_mut().for_each(|replica| assert!(replica.process.wait_for_exit().success()));
    spent.as_secs_f64()
}
