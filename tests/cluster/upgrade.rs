//! From release 0.1.0, with its own chart and binary, to today's.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::backstop::is_rejected;
use crate::steady::assert_no_pod_is_missed;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, Service, eventually, free_port, repository, tool};

fn helm_upgrade(cluster: &Cluster, chart: &Path) -> String {
    let values = format!("webhook.url=https://127.0.0.1:{},policy.backstop=true", cluster.webhook_port);
    let mut helm = Command::new(tool("helm"));
    helm.args([
        "upgrade",
        "--install",
        "runner-gate",
        "--namespace=runner-gate",
        "--create-namespace",
        "--set",
        &values,
    ]);
    let output = helm.arg(chart).env("KUBECONFIG", cluster.kubeconfig()).env("HOME", cluster.dir()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let stored = cluster.api.get("/api/v1/namespaces/runner-gate/configmaps/runner-gate-policy").ok();
    stored["data"]["policy.yaml"].as_str().unwrap().to_owned()
}

#[test]
fn the_first_releases_policy_secret_and_chart_carry_over_with_no_pod_missed() {
    let built = Command::new(repository().join("scripts/released.sh")).output().unwrap();
    assert!(built.status.success(), "{built:?}");
    let release = PathBuf::from(String::from_utf8(built.stdout).unwrap().trim());
    let cluster = Cluster::start(&[]);
    nodes().iter().for_each(|node| cluster.add_node(node));
    accounts().iter().for_each(|account| cluster.add_account(account));

    let policy = helm_upgrade(&cluster, &release.join("chart"));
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
        helm_upgrade(&cluster, &repository().join("manifests/chart"));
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
