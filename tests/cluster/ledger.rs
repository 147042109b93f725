//! The ledger keeps its counts through restarts, races, floods and damage.

use serde_json::{Value, json};

use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, Tls, eventually, free_port, post, shipped_policy, wait_for};

pub const QUICKLY: &str = "--ledger-interval=200ms";

pub fn audit_policy() -> String {
    shipped_policy().replace("mode: enforce", "mode: audit")
}

pub fn stored(cluster: &Cluster) -> Value {
    let text = cluster.api.get(Cluster::LEDGER).body["data"]["ledger.json"].take();
    serde_json::from_str(text.as_str().unwrap_or_default()).unwrap_or_default()
}

pub fn store(cluster: &Cluster, text: &str) {
    cluster.api.send("PATCH", Cluster::LEDGER, &json!({"data": {"ledger.json": text}})).ok();
}

fn total(ledger: &Value, action: &str) -> u64 {
    let lines = ledger["lines"].as_array().into_iter().flatten().filter(|line| line["action"] == action);
    lines.map(|line| line["seen"]["count"].as_u64().unwrap()).sum()
}

/// Sends reviews straight to one replica, as the API server would. Each has its number in place of `NUMBER`.
fn send(cluster: &Cluster, server: &Server, pod: &Value, times: usize) {
    let mut connection = Tls::of(cluster).connect(server.port).unwrap();
    let body = review(&DEVELOPER.into(), "apps", pod, None).to_string();
    for number in 0..times {
        let body = body.replace("NUMBER", &number.to_string());
        assert_eq!(post(&mut connection, "/validate", body.as_bytes()).unwrap().0, 200);
    }
}

fn stop(mut server: Server) {
    server.process.signal("INT");
    assert!(server.process.wait_for_exit().success());
}

#[test]
fn three_replicas_that_write_at_once_and_restart_lose_no_count() {
    let cluster = shared::cluster();
    let start = |port: u16, interval: &str| {
        let mut server = Server::spawn(&cluster, &audit_policy(), port, &[interval, "--shutdown-delay=0s"]);
        server.wait_until_ready();
        server
    };
    let servers = [cluster.webhook_port, free_port(), free_port()].map(|port| start(port, "--ledger-interval=10ms"));
    let replica = intruder().with(json!({"metadata": {"name": null, "generateName": "worker-"}}));
    std::thread::scope(|scope| {
        for server in &servers {
            scope.spawn(|| send(&cluster, server, &replica, 2000));
        }
    });
    servers.into_iter().for_each(stop);

    let mut slow = start(cluster.webhook_port, "--ledger-interval=1h");
    send(&cluster, &slow, &replica, 5);
    assert_eq!(total(&stored(&cluster), "reject"), 6000);
    slow.process.signal("TERM");
    assert!(slow.process.wait_for_exit().success());
    let ledger = stored(&cluster);
    assert_eq!((total(&ledger, "reject"), ledger["lines"].as_array().unwrap().len()), (6005, 1));
    assert_eq!(cluster.api.get(Cluster::LEDGER).ok()["metadata"]["ownerReferences"][0]["name"], "runner-gate");
}

#[test]
#[ignore = "takes over a minute of CPU; .ci/run runs it"]
fn a_hundred_thousand_offenders_are_all_counted_and_the_report_says_that_some_are_missing() {
    let cluster = shared::cluster();
    crate::adoption::set_installed_policy(&cluster, &audit_policy());
    let server = Server::start(&cluster, &audit_policy(), &["--ledger-interval=3s"]);
    send(&cluster, &server, &intruder().with(json!({"metadata": {"labels": {"app": "app-NUMBER"}}})), 100_000);
    stop(server);
    let ledger = stored(&cluster);
    assert_eq!(total(&ledger, "reject") + ledger["dropped"]["findings"]["count"].as_u64().unwrap(), 100_000);
    assert!(ledger.to_string().len() < 600 << 10 && total(&ledger, "reject") > 500);
    cluster.runner_gate(&["report"]).expect(1, &["not safe", "other decisions are missing", "more; see -o json"]);
}

#[test]
fn damage_and_a_missing_right_never_reach_a_review() {
    let cluster = shared::cluster();
    let server = Server::start(&cluster, &shipped_policy(), &[QUICKLY]);
    let offend = || cluster.api.create_pod("apps", &intruder()).assert_rejected("names its taint");
    let wait_for_total = |wanted: u64| {
        wait_for("the count", || {
            Some(total(&stored(&cluster), "reject")).filter(|it| *it != wanted).map_or(Ok(()), Err)
        })
    };
    cluster.api.try_pod("apps", &intruder()).assert_rejected("names its taint");
    offend();
    wait_for_total(1);

    store(&cluster, "{\"version\": 1, \"lines\": [");
    cluster.runner_gate(&["report"]).expect(2, &["runner-gate-ledger: it is corrupt"]);
    offend();
    wait_for_total(1);

    let before = stored(&cluster).to_string();
    store(&cluster, "{\"version\": 2}");
    offend();
    server.wait_for_log("only a later release reads");
    assert_eq!(stored(&cluster), json!({"version": 2}));
    store(&cluster, &before);
    wait_for_total(2);

    cluster.api.delete("/apis/rbac.authorization.k8s.io/v1/namespaces/runner-gate/roles/runner-gate").ok();
    eventually("the missing right to be named", || {
        offend();
        server.process.log().contains("cannot write the ledger: a missing RBAC right")
    });
    assert!(server.admin("/readyz").is_ok());
}
