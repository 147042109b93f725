//! From each release, with its own chart and binary, to today's.

use serde_json::Value;

use crate::backstop::is_rejected;
use crate::ledger::{QUICKLY, stored};
use crate::shared::{self, Shared};
use crate::steady::assert_no_pod_is_missed;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, Service, eventually, free_port, released, repository};

/// `use_old` runs while the release is in force.
fn upgrade_from(version: &str, flags: &[&str], use_old: impl FnOnce(&Cluster)) -> Shared {
    let (release, cluster) = (released(version), shared::empty());
    add_nodes_and_accounts(&cluster, &nodes());
    let policy = cluster.install_chart(&release.join("chart"), "policy.backstop=true");
    let flags = [flags, &["--shutdown-delay=1s"]].concat();
    let mut old = Server::spawn_binary(&release.join("runner-gate"), &cluster, &policy, free_port(), &flags, None);
    let service = Service::listen(cluster.webhook_port, &[old.port]);
    old.wait_until_in_use(&cluster);
    use_old(&cluster);
    let secret = || cluster.api.get(Cluster::SECRET).ok()["data"].take();
    let stored = secret();

    let mut new = None;
    assert_no_pod_is_missed(&cluster, |traffic| {
        cluster.install_chart(&repository().join("manifests/chart"), "policy.backstop=true");
        let new = new.insert(Server::spawn(&cluster, &policy, free_port(), &flags));
        new.wait_until_ready();
        service.set_endpoints(&[old.port, new.port]);
        traffic.let_some_pass();
        service.set_endpoints(&[new.port]);
        old.process.signal("TERM");
        assert!(old.process.wait_for_exit().success());
    });
    assert_eq!(secret(), stored);
    let mut new = new.unwrap();
    new.wait_for_metric("runner_gate_rules_unpublished", &[], 0.0);
    eventually("doctor to find today's rules", || {
        cluster.runner_gate(&["doctor"]).stdout.contains("backstop: on, and current")
    });
    // It adds to the ledger as it stops.
    new.process.signal("INT");
    assert!(new.process.wait_for_exit().success());
    eventually("today's backstop", || is_rejected(&cluster, &intruder()));
    cluster
}

#[test]
#[ignore = "builds an earlier release; .ci/run runs it"]
fn release_0_1_0_carries_over_its_policy_secret_and_chart_with_no_pod_missed() {
    upgrade_from("0.1.0", &[], |_| {});
}

#[test]
#[ignore = "builds an earlier release; .ci/run runs it"]
fn release_0_2_0_carries_over_its_ledger_too() {
    upgrade_with_ledger("0.2.0");
}

#[test]
#[ignore = "builds an earlier release; .ci/run runs it"]
fn release_0_3_0_carries_over_its_ledger_too() {
    upgrade_with_ledger("0.3.0");
}

fn upgrade_with_ledger(version: &str) {
    let mut written = Value::Null;
    let cluster = upgrade_from(version, &[QUICKLY], |cluster| {
        cluster
            .api
            .acting_as(RUNNER)
            .create_pod("gitlab-runner", &job().named("runner-a-project-158-concurrent-0-x"))
            .ok();
        cluster.api.acting_as(DEVELOPER).create_pod("apps", &intruder()).assert_rejected("names its taint");
        eventually("both lines", || stored(cluster)["lines"][1].is_object());
        written = stored(cluster);
    });
    let ledger = stored(&cluster);
    assert_ne!(ledger["batches"][0], written["batches"][0], "nothing has written since");
    assert_eq!([&ledger["lines"], &ledger["watched"][0][0]], [&written["lines"], &written["watched"][0][0]]);
    cluster.runner_gate(&["report"]).expect(1, &["rejected: Pod nginx in apps, 1 pod", "project 158: 1 job"]);
}

#[test]
#[ignore = "builds an earlier release; .ci/run runs it"]
fn a_suspension_by_release_0_3_0_stays_in_force_until_it_is_resumed() {
    let (release, cluster) = (released("0.3.0"), shared::empty());
    add_nodes_and_accounts(&cluster, &nodes());
    let policy = cluster.install_chart(&release.join("chart"), "policy.backstop=true");
    let mut suspend = std::process::Command::new(release.join("runner-gate"));
    assert!(suspend.args(["suspend", "all"]).env("KUBECONFIG", cluster.kubeconfig()).status().unwrap().success());

    cluster.install_chart(&repository().join("manifests/chart"), "policy.backstop=true");
    let server = Server::start(&cluster, &policy, &[]);
    cluster.wait_for_validating_policies();
    assert!(server.metric("runner_gate_suspended", &[]) == 1.0 && !is_rejected(&cluster, &intruder()));
    cluster.runner_gate(&["resume"]).expect(0, &[]);
    assert!(server.metric("runner_gate_suspended", &[]) == 0.0 && is_rejected(&cluster, &intruder()));
}
