//! Starting, reloading, draining, and living with a cluster that changes or goes away.

use serde_json::{Value, json};

use crate::cases::offline::binding;
use crate::shared;
use crate::steady::assert_no_pod_is_missed;
use crate::support::fixtures::*;
use crate::support::{
    Cluster, Link, Server, Service, Tls, eventually, free_port, metric, post, shipped_policy, within_five_seconds,
};

const CLUSTER_ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/runner-gate";

fn is_node_guarded(cluster: &Cluster, node: &str) -> bool {
    let answer = cluster.api.acting_as(DEVELOPER).try_pod("apps", &nginx().with_spec(json!({"nodeName": node})));
    answer.is_rejected_for(&format!("spec.nodeName is its node {node}"))
}

fn job_account(cluster: &Cluster) -> Value {
    cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job()).body["spec"]["serviceAccountName"].take()
}

#[test]
fn the_policy_reloads_and_a_broken_one_keeps_the_last_good_one() {
    let cluster = shared::cluster();
    let server = Server::start(&cluster, &shipped_policy(), &[]);
    server.mount.swap(&[("policy.yaml", &shipped_policy().replace("ci-job", "deployer"))]);
    within_five_seconds("the reload", || job_account(&cluster) == "deployer");

    for broken in [&[("policy.yaml", "version: 1\npool: []\n")][..], &[]] {
        server.mount.swap(broken);
        server.wait_for_metric("runner_gate_policy_stale", &[], 1.0);
        assert!(job_account(&cluster) == "deployer" && server.admin("/readyz").is_ok());
        server.mount.swap(&[("policy.yaml", &shipped_policy().replace("ci-job", "deployer"))]);
        server.wait_for_metric("runner_gate_policy_stale", &[], 0.0);
    }
    server.wait_for_log(r#"policy.yaml:2: unknown key \"pool\"; did you mean \"pools\"?"#);
    server.wait_for_log("cannot read");

    let mut refused = Server::spawn(&cluster, "version: 1\npool: []\n", free_port(), &[]);
    assert_eq!(refused.process.wait_for_exit().code(), Some(2));
    assert!(refused.process.log().contains("policy.yaml:2: unknown key"), "{}", refused.process.log());
}

#[test]
fn replacing_replicas_one_at_a_time_misses_no_pod() {
    let cluster = shared::cluster();
    let start = || {
        let mut replica = Server::spawn(&cluster, &shipped_policy(), free_port(), &[]);
        replica.wait_until_ready();
        replica
    };
    let mut replicas = vec![start(), start()];
    let ports = |replicas: &[Server]| replicas.iter().map(|replica| replica.port).collect::<Vec<_>>();
    let service = Service::listen(cluster.webhook_port, &ports(&replicas));
    replicas[0].wait_until_in_use(&cluster);

    assert_no_pod_is_missed(&cluster, |traffic| {
        for _ in 0..3 {
            replicas.push(start());
            service.set_endpoints(&ports(&replicas));
            let mut old = replicas.remove(0);
            old.process.signal("TERM");
            eventually("the old replica to turn unready", || old.admin("/readyz") == Err("shutting down\n".into()));
            // As in a cluster, the endpoint outlives the signal.
            traffic.let_some_pass();
            service.set_endpoints(&ports(&replicas));
            assert!(old.process.wait_for_exit().success());
        }
    });
}

#[test]
fn it_stays_ready_while_the_api_server_is_away_and_its_watches_recover() {
    let mut cluster = cluster();
    let mut server = Server::start(&cluster, &shipped_policy(), &[]);
    let tls = Tls::of(&cluster);
    cluster.api_server.kill();

    let failures = || server.metric("runner_gate_task_errors_total", &[r#"task="nodes""#]);
    eventually("several attempts", || failures() >= 4.0);
    assert!(failures() < 20.0, "it does not back off");
    assert!(server.admin("/readyz").is_ok());
    let review = review(&DEVELOPER.into(), "apps", &nginx().with_spec(json!({"nodeName": "ci-1"})), None).to_string();
    let (_, answer) = post(&mut tls.connect(server.port).unwrap(), "/validate", review.as_bytes()).unwrap();
    assert!(answer.contains("spec.nodeName is its node ci-1"), "the old facts still serve: {answer}");

    cluster.restart_api_server();
    cluster.add_node(&dedicated_node("ci-new"));
    cluster.api.delete("/api/v1/nodes/ci-1").ok();
    cluster.api.delete("/api/v1/namespaces/gitlab-runner/serviceaccounts/ci-job").ok();
    eventually("the nodes' watch", || is_node_guarded(&cluster, "ci-new") && !is_node_guarded(&cluster, "ci-1"));
    eventually("the accounts' watch", || job_account(&cluster) == "default");
    cluster.add_account(&account("gitlab-runner", "ci-job"));
    eventually("a new account", || job_account(&cluster) == "ci-job");
    server.process.assert_running();
}

#[test]
fn an_undecodable_event_is_named_and_a_new_list_gets_past_it() {
    let cluster = shared::cluster();
    let link = Link::to(&cluster);
    let server = Server::start(&cluster, &shipped_policy(), &[&link.flag]);
    link.garble(r#""name":"ci-new""#, r#""name":12345678"#);
    cluster.add_node(&dedicated_node("ci-new"));
    server.wait_for_log("cannot follow nodes: the API server's answer could not be decoded");
    eventually("the new list", || is_node_guarded(&cluster, "ci-new"));
    assert_eq!(server.metric("runner_gate_task_errors_total", &[r#"task="nodes""#]), 1.0);
}

#[test]
fn a_watch_that_goes_silent_is_noticed_and_replaced() {
    let cluster = shared::cluster();
    let link = Link::to(&cluster);
    let server = Server::start(&cluster, &shipped_policy(), &[&link.flag]);
    let age = || server.metric("runner_gate_facts_age_seconds", &["accounts"]);
    link.silence_open_connections();
    cluster.api.delete("/api/v1/namespaces/gitlab-runner/serviceaccounts/ci-job").ok();
    eventually("the facts to age", || age() > 6.0);
    server.wait_for_log("cannot follow serviceaccounts: the API server has been silent for 10s");
    eventually("jobs to run again", || job_account(&cluster) == "default" && age() < 6.0);
}

#[test]
fn a_missing_right_is_named_and_no_job_breaks_before_the_first_sync() {
    let cluster = shared::cluster();
    let rules = cluster.api.get(CLUSTER_ROLE).ok()["rules"].take();
    let without = |resource: &str| {
        let kept: Vec<&Value> =
            rules.as_array().unwrap().iter().filter(|rule| !rule["resources"].to_string().contains(resource)).collect();
        cluster.api.send("PATCH", CLUSTER_ROLE, &json!({"rules": kept})).ok();
    };
    without("nodes");
    let mut server = Server::spawn(&cluster, &shipped_policy(), cluster.webhook_port, &[]);
    server.wait_for_log(r#"a missing RBAC right: nodes is forbidden: User \"system:serviceaccount:runner-gate:runner-gate\" cannot list resource \"nodes\""#);
    assert_eq!(server.admin("/readyz"), Err("waiting for the list of nodes\n".into()));
    cluster.wait_for_admission();
    let early = cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job());
    assert!(
        is_injected(&early.body) && early.warnings[0].contains("has not read the cluster's accounts yet"),
        "{early:?}"
    );

    without("pods");
    server.wait_until_ready();
    cluster.api.create_pod("apps", &nginx()).ok();
    let bound = cluster.api.acting_as(DEVELOPER).send(
        "POST",
        "/api/v1/namespaces/apps/pods/nginx/binding",
        &binding(&nginx(), "ci-1"),
    );
    assert!(bound.is_ok() && bound.warnings[0].contains("admitted without a check"), "{bound:?}");
    server.wait_for_log(r#"cannot get resource \"pods\""#);
    assert_eq!(server.metric("runner_gate_fail_open_total", &["lookup"]), 1.0);
}

#[test]
fn it_has_few_rights_never_creates_a_registration_and_only_a_binding_costs_an_api_call() {
    let cluster = shared::cluster();
    let may = |question: &str| {
        let args = ["auth", "can-i", "--as=system:serviceaccount:runner-gate:runner-gate"]
            .into_iter()
            .chain(question.split(' '));
        String::from_utf8(cluster.kubectl(&args.collect::<Vec<_>>()).stdout).unwrap()
    };
    assert_eq!(may("get secrets/runner-gate-tls -n runner-gate"), "yes\n");
    for question in [
        "create pods -n runner-gate",
        "create pods -n gitlab-runner",
        "list secrets -n runner-gate",
        "create secrets -n runner-gate",
        "get secrets/runner-gate-tls -n gitlab-runner",
        "patch configmaps/runner-gate-policy -n runner-gate",
        "create mutatingwebhookconfigurations/00-runner-gate",
        "patch validatingwebhookconfigurations/another",
        "patch nodes",
    ] {
        assert_eq!(may(question), "no\n", "{question}");
    }

    cluster.api.delete(Cluster::MUTATING).ok();
    cluster.api.delete(Cluster::VALIDATING).ok();
    let mut server = Server::spawn(&cluster, &shipped_policy(), cluster.webhook_port, &["--scan-interval=0s"]);
    server.wait_for_log("do not exist; apply the manifests");
    assert_eq!(
        [Cluster::MUTATING, Cluster::VALIDATING, Cluster::SECRET].map(|path| cluster.api.get(path).code),
        [404; 3]
    );
    cluster.install();
    server.wait_until_in_use(&cluster);

    let reads = || {
        let metrics = cluster.api.metrics();
        let count = |resource: &str, verb: &str| {
            metric(
                &metrics,
                "apiserver_request_total",
                &[&format!("resource=\"{resource}\""), &format!("verb=\"{verb}\"")],
            )
        };
        // The API server lists each kind itself as it starts.
        ["pods", "nodes", "serviceaccounts"]
            .map(|resource| count(resource, "LIST").unwrap() + count(resource, "GET").unwrap_or(0.0))
    };
    cluster.api.create_pod("apps", &nginx()).ok();
    let before = reads();
    assert!(job_account(&cluster) == "ci-job" && is_node_guarded(&cluster, "ci-1"));
    let bind = |node: &str| {
        cluster.api.acting_as(DEVELOPER).send(
            "POST",
            "/api/v1/namespaces/apps/bindings?dryRun=All",
            &binding(&nginx(), node),
        )
    };
    bind("general-amd64").ok();
    assert_eq!(reads(), before);
    bind("ci-1").assert_rejected("target.name is its node ci-1");
    assert_eq!(reads(), [before[0] + 1.0, before[1], before[2]]);
}
