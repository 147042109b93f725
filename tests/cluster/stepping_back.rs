//! `suspend` and `resume`, and `helm rollback`.

use serde_json::json;

use crate::backstop::{is_rejected, with_backstop};
use crate::cases::policy;
use crate::ledger::{QUICKLY, stored};
use crate::native::{bare_cluster, install};
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, eventually};

/// Waits until an intruder is rejected, and a job injected, as `expected` says.
fn step(cluster: &Cluster, command: &[&str], expected: [bool; 2]) {
    cluster.runner_gate(command).expect(0, &[]);
    eventually(&format!("{command:?} to take effect"), || {
        let job = cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job()).ok();
        [is_rejected(cluster, &intruder()), is_injected(&job)] == expected
    });
}

#[test]
fn each_step_works_with_the_server_up_or_down_and_keeps_the_ledger() {
    let cluster = shared::cluster();
    let server = Server::start(&cluster, &with_backstop(policy(json!({}))).to_string(), &[QUICKLY]);
    cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &job().named("stored")).ok();
    eventually("the ledger", || stored(&cluster)["lines"][0].is_object());
    let lines = stored(&cluster)["lines"].take();

    step(&cluster, &["suspend", "rejections"], [false, true]);
    server.wait_for_metric("runner_gate_suspended", &[], 1.0);
    let says = format!(
        "advice  suspended: `runner-gate suspend rejections` is in force (by admin, at {}",
        jiff::Timestamp::now().strftime("%Y-")
    );
    assert!(cluster.runner_gate(&["doctor"]).stdout.contains(&says));
    cluster.kubectl_ok(&["apply", "--server-side", "-f", "install.json"]);
    cluster.wait_for_validating_policies();
    assert!(!is_rejected(&cluster, &intruder()), "applying the manifests undid it");
    step(&cluster, &["resume"], [true, true]);
    server.wait_for_metric("runner_gate_suspended", &[], 0.0);
    step(&cluster, &["suspend", "all"], [false, false]);
    cluster.wait_for_admission();
    let calls = cluster.webhook_calls();
    assert!(!is_rejected(&cluster, &intruder()) && cluster.webhook_calls() == calls);

    drop(server);
    step(&cluster, &["resume"], [true, false]);
    step(&cluster, &["suspend", "rejections"], [false, false]);
    assert_eq!(stored(&cluster)["lines"], lines);
}

#[test]
fn native_injection_is_suspended_with_no_server_and_a_rollback_removes_it() {
    let mut cluster = bare_cluster();
    cluster.install_chart(&crate::support::repository().join("manifests/chart"), "policy.injectNatively=false");
    drop(Server::start(&cluster, &install(&cluster), &[]));
    step(&cluster, &["suspend", "rejections"], [false, true]);
    step(&cluster, &["suspend", "all"], [false, false]);
    step(&cluster, &["resume"], [false, true]);

    cluster.helm(&["rollback", "runner-gate"]);
    step(&cluster, &["resume"], [false, false]);
    cluster.start_controllers();
    eventually("the policies to be collected", || cluster.api.list(Cluster::MUTATING_POLICIES).is_empty());
}

fn is_left_alone(cluster: &Cluster) -> bool {
    !is_injected(&cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job()).ok())
}

#[test]
fn a_suspension_is_whole_when_it_meets_a_new_policy() {
    let cluster = bare_cluster();
    let server = Server::start(&cluster, &install(&cluster), &[]);
    for round in 0..5 {
        let jobs = json!({"labels": {"round": round.to_string()}});
        let changed = policy(json!({"nodes": {"confine": "all"}, "jobs": jobs})).with(json!({"injectNatively": true}));
        let reloads = server.process.log().matches("reloaded the policy").count();
        server.mount.swap(&[("policy.yaml", &changed.to_string())]);
        // Each round meets the reload at another point: before it, while the old rules are lifted, or after.
        match round % 3 {
            0 => {}
            1 => eventually("the lift", || cluster.api.list(Cluster::MUTATING_POLICIES).is_empty()),
            _ => eventually("the reload", || server.process.log().matches("reloaded the policy").count() > reloads),
        }
        cluster.runner_gate(&["suspend", "all"]).expect(0, &["any job can name any account"]);
        eventually("the new mutating policies", || {
            assert!(is_left_alone(&cluster), "round {round}");
            json!(cluster.api.list(Cluster::MUTATING_POLICIES)).to_string().contains(&format!(r#"dyn(\"{round}\")"#))
        });
        cluster.wait_for_mutating_policies();
        assert!(is_left_alone(&cluster), "round {round}");
        cluster.runner_gate(&["resume"]).expect(0, &[]);
        assert!(!is_left_alone(&cluster), "round {round}");
    }
}

#[test]
fn a_sync_that_replaces_the_objects_lifts_no_suspension() {
    let cluster = bare_cluster();
    let policy = install(&cluster);
    let chart = crate::support::repository().join("manifests/chart");
    let replace = || {
        cluster.install_chart_with(&chart, &["--reuse-values", "--force-replace", "--server-side=false"]);
    };
    let mut server = Server::start(&cluster, &policy, &[]);
    cluster.runner_gate(&["suspend", "all"]).expect(0, &[]);
    replace();
    eventually("the server to mend it", || !cluster.runner_gate(&["doctor"]).stdout.contains("FAIL    suspended"));
    cluster.wait_for_admission();
    assert!(is_left_alone(&cluster) && !is_rejected(&cluster, &intruder()));
    assert_eq!(server.metric("runner_gate_suspended", &[]), 1.0);

    server.process.signal("INT");
    server.process.wait_for_exit();
    replace();
    cluster.runner_gate(&["doctor"]).expect(1, &["FAIL    suspended: the suspension is not whole", "00-runner-gate"]);
    let server = Server::start(&cluster, &policy, &[]);
    assert_eq!(server.metric("runner_gate_suspended", &[]), 1.0);
    assert!(is_left_alone(&cluster) && !is_rejected(&cluster, &intruder()));
}
