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
    assert!(cluster.runner_gate(&["doctor"]).stdout.contains("advice  suspended: "));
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
