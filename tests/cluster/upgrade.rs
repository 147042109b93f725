//! From release 0.1.0, with its own chart and binary, to today's.

use std::path::PathBuf;
use std::process::Command;

use crate::backstop::is_rejected;
use crate::steady::assert_no_pod_is_missed;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, Service, eventually, free_port, repository};

#[test]
fn the_first_releases_policy_secret_and_chart_carry_over_with_no_pod_missed() {
    let built = Command::new(repository().join("scripts/released.sh")).output().unwrap();
    assert!(built.status.success(), "{built:?}");
    let release = PathBuf::from(String::from_utf8(built.stdout).unwrap().trim());
    let cluster = Cluster::start(&[]);
    nodes().iter().for_each(|node| cluster.add_node(node));
    accounts().iter().for_each(|account| cluster.add_account(account));

    let policy = cluster.install_chart(&release.join("chart"), "policy.backstop=true");
    let mut old = Server::spawn_binary(
        &release.join("runner-gate"),
        &cluster,
        &policy,
        free_port(),
        &["--shutdown-delay=1s"],
        None,
    );
    let service = Service::listen(cluster.webhook_port, &[old.port]);
    old.wait_until_in_use(&cluster);
    let secret = || cluster.api.get(Cluster::SECRET).ok()["data"].take();
    let stored = secret();

    let mut new = None;
    assert_no_pod_is_missed(&cluster, |traffic| {
        cluster.install_chart(&repository().join("manifests/chart"), "policy.backstop=true");
        let new = new.insert(Server::spawn(&cluster, &policy, free_port(), &[]));
        new.wait_until_ready();
        service.set_endpoints(&[old.port, new.port]);
        traffic.let_some_pass();
        service.set_endpoints(&[new.port]);
        old.process.signal("TERM");
        assert!(old.process.wait_for_exit().success());
    });
    assert_eq!(secret(), stored);
    new.as_ref().unwrap().wait_for_metric("runner_gate_rules_unpublished", &[], 0.0);
    eventually("doctor to find today's rules", || {
        cluster.runner_gate(&["doctor"]).stdout.contains("backstop: on, and current")
    });
    drop(new);
    eventually("today's backstop", || is_rejected(&cluster, &intruder()));
}
