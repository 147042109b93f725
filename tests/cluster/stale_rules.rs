//! No pod is refused by rules that a live replica does not hold.

use serde_json::{Value, json};

use crate::backstop::{is_rejected, unreachable_server, with_backstop};
use crate::cases;
use crate::filters::filter;
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, eventually, metric};

const NEW_RUNNER: &str = "system:serviceaccount:gpu-runner:gitlab-runner";

fn enforcing(pool: Value) -> Value {
    with_backstop(cases::policy(pool))
}

fn has_backstop(cluster: &Cluster) -> bool {
    cluster.api.get(Cluster::BACKSTOP).ok()["spec"]["validations"].is_array()
}

#[test]
fn a_runner_is_added_and_removed_while_it_creates_jobs() {
    let cluster = shared::cluster();
    let runners = ["gitlab-runner", "gpu-runner"]
        .map(|namespace| json!({"namespace": namespace, "serviceAccount": "gitlab-runner"}));
    let server = Server::start(&cluster, &enforcing(json!({})).to_string(), &[]);
    let create_job = || is_injected(&cluster.api.acting_as(NEW_RUNNER).try_pod("gpu-runner", &job()).ok());
    for (policy, is_listed) in [(enforcing(json!({"runners": runners})), true), (enforcing(json!({})), false)] {
        let old = cluster.api.get(Cluster::BACKSTOP).ok()["spec"].take();
        server.mount.swap(&[("policy.yaml", &policy.to_string())]);
        eventually("the engine and the backstop to follow", || {
            create_job() == is_listed
                && has_backstop(&cluster)
                && cluster.api.get(Cluster::BACKSTOP).ok()["spec"] != old
        });
        assert!((0..100).all(|_| create_job() == is_listed));
    }
}

#[test]
fn a_backstop_that_cannot_be_stored_lifts_the_old_one_and_says_why() {
    let cluster = populated(Cluster::start_with(&["--max-request-bytes=150000"], &[]), &nodes());
    let server = unreachable_server(&cluster, &enforcing(json!({})));
    eventually("the backstop", || is_rejected(&cluster, &intruder()));

    server.mount.swap(&[("policy.yaml", &large_policy(60, 1, 1).to_string())]);
    server.wait_for_log("the API server refused the backstop, which is now lifted: etcdserver: request is too large");
    assert!(!is_rejected(&cluster, &intruder()));
    assert_eq!(server.metric("runner_gate_rules_unpublished", &["backstop"]), 1.0);
    // However often it is woken, it waits out its delay.
    let nudge = |round: usize| json!({"metadata": {"annotations": {"round": round.to_string()}}});
    (0..30).for_each(|round| drop(cluster.api.send("PATCH", Cluster::BACKSTOP, &nudge(round)).ok()));
    let refused =
        metric(&cluster.api.metrics(), "apiserver_request_total", &["validatingadmissionpolicies", r#"code="500""#]);
    assert!(refused.is_some_and(|writes| writes < 5.0), "{refused:?}");

    server.mount.swap(&[("policy.yaml", &enforcing(json!({})).to_string())]);
    eventually("the backstop to come back", || is_rejected(&cluster, &intruder()));
    server.wait_for_metric("runner_gate_rules_unpublished", &[], 0.0);
}

#[test]
fn replicas_that_differ_share_the_filter_lift_the_backstop_and_outlive_each_other() {
    let cluster = shared::cluster();
    let team = |name: &str| enforcing(json!({"nodes": {"taints": [format!("team={name}:NoSchedule")]}}));
    let selects_pool = nginx().with_spec(json!({"nodeSelector": {"dedicated": "gitlab-runner"}}));
    let old = unreachable_server(&cluster, &team("old"));
    eventually("the backstop", || is_rejected(&cluster, &selects_pool));

    let mut new = unreachable_server(&cluster, &team("new").with(json!({"mode": "audit"})));
    assert!(!is_rejected(&cluster, &selects_pool), "a replica is ready only once no older rule is in force");
    eventually("both filters", || ["team=old", "team=new"].iter().all(|taint| filter(&cluster).contains(taint)));
    old.wait_for_metric("runner_gate_rules_unpublished", &["backstop"], 1.0);
    let writes = || {
        [Cluster::BACKSTOP, Cluster::VALIDATING].map(|path| cluster.api.get(path).ok()["metadata"]["generation"].take())
    };
    let settled = writes();
    for round in 0..25 {
        let nudge = json!({"metadata": {"annotations": {"round": round.to_string()}}});
        cluster.api.send("PATCH", Cluster::VALIDATING, &nudge).ok();
    }
    let lease = || cluster.api.get(Cluster::LEASE).ok()["metadata"]["annotations"].take();
    let before = lease();
    eventually("both to have looked again", || {
        lease().as_object().unwrap().iter().all(|(replica, beat)| before[replica] != *beat)
    });
    assert_eq!(writes(), settled, "they fight");

    new.process.kill();
    eventually("the survivor's rules alone", || {
        is_rejected(&cluster, &selects_pool) && !filter(&cluster).contains("team=new")
    });
    eventually("the dead replica to be struck off", || lease().as_object().unwrap().len() == 1);

    // A rollback: the strict replica is gone, and one in audit mode takes over.
    drop(old);
    let _lenient = unreachable_server(&cluster, &team("new").with(json!({"mode": "audit"})));
    assert!(!is_rejected(&cluster, &selects_pool));
    eventually("the dead replica's filter to go", || !filter(&cluster).contains("team=old"));
}

#[test]
fn one_replica_scans_for_all_and_another_takes_over() {
    let cluster = shared::cluster();
    let policy = cases::policy(json!({}));
    cluster.api.create_pod("apps", &nginx().with_spec(json!({"nodeName": "ci-1"}))).ok();
    let first = unreachable_server(&cluster, &policy);
    first.wait_for_metric("runner_gate_scan_findings", &["stray"], 1.0);
    let second = unreachable_server(&cluster, &policy);
    let lease = || cluster.api.get(Cluster::LEASE).ok()["metadata"]["annotations"].take();
    eventually("some beats", || {
        lease()
            .as_object()
            .unwrap()
            .values()
            .all(|beat| serde_json::from_str::<Value>(beat.as_str().unwrap()).unwrap()["beat"].as_u64() > Some(6))
    });
    assert_eq!(second.try_metric("runner_gate_scan_findings", &[]), None);
    drop(first);
    second.wait_for_metric("runner_gate_scan_findings", &["stray"], 1.0);
}
