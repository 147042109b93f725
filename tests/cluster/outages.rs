//! The webhook fails, in each way that it can. Pods still start, and somebody is told.

use std::net::TcpListener;

use serde_json::json;

use crate::shared;
use crate::support::fixtures::*;
use crate::support::{
    Cluster, Mount, Server, Service, eventually, free_port, shipped_objects, shipped_policy, wait_for,
};

/// The API server itself enforces the five seconds.
fn assert_nobody_is_in_trouble(cluster: &Cluster, fault: &str) {
    let (calls, missed) = (cluster.webhook_calls(), cluster.missed_calls());
    cluster.api.acting_as(DEVELOPER).try_pod("apps", &nginx()).ok();
    let deployment = shipped_objects().into_iter().find(|object| object["kind"] == "Deployment").unwrap();
    let own_pod = nginx()
        .with_spec(deployment["spec"]["template"]["spec"].clone())
        .with_spec(json!({"tolerations": [ci_toleration()], "topologySpreadConstraints": null}));
    cluster.api.acting_as(REPLICA_SETS).try_pod("runner-gate", &own_pod).ok();
    assert_eq!(cluster.webhook_calls(), calls, "{fault}: a bystander waited for the webhook");

    let job = cluster.api.acting_as(RUNNER).send(
        "POST",
        "/api/v1/namespaces/gitlab-runner/pods?dryRun=All&timeout=5s",
        &job(),
    );
    assert!(job.is_ok() && !is_injected(&job.body), "{fault}: {job:?}");
    assert_eq!(cluster.missed_calls(), missed + 1.0, "{fault}");
}

#[test]
fn pods_start_whether_it_is_hung_killed_refusing_mistrusted_or_scaled_to_zero() {
    let cluster = shared::cluster();
    let mut server = Server::start(&cluster, &shipped_policy(), &[]);
    server.process.signal("STOP");
    assert_nobody_is_in_trouble(&cluster, "hung");
    server.process.signal("CONT");
    eventually("injection to resume", || {
        is_injected(&cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job()).ok())
    });

    server.process.kill();
    assert_nobody_is_in_trouble(&cluster, "killed, with connections open");
    assert_nobody_is_in_trouble(&cluster, "refused");

    let mute = TcpListener::bind(("127.0.0.1", cluster.webhook_port)).unwrap();
    assert_nobody_is_in_trouble(&cluster, "hung before the handshake");
    drop(mute);

    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let files = Mount::new(&[("tls.crt", &stranger.cert.pem()), ("tls.key", &stranger.signing_key.serialize_pem())]);
    let flags = [
        format!("--tls-cert={}", files.path("tls.crt").display()),
        format!("--tls-key={}", files.path("tls.key").display()),
    ];
    let mut mistrusted = Server::spawn(&cluster, &shipped_policy(), cluster.webhook_port, &[&flags[0], &flags[1]]);
    mistrusted.wait_until_ready();
    assert_nobody_is_in_trouble(&cluster, "wrong certificate");
    eventually("the handshakes to be counted", || {
        mistrusted.metric("runner_gate_refused_requests_total", &["handshake"]) > 0.0
    });
    drop(mistrusted);

    let _no_endpoints = Service::listen(cluster.webhook_port, &[]);
    assert_nobody_is_in_trouble(&cluster, "scaled to zero");
}

#[test]
fn it_says_so_when_the_api_server_cannot_reach_it_and_again_when_it_can() {
    let cluster = shared::cluster();
    let mut server = Server::spawn(&cluster, &shipped_policy(), free_port(), &["--self-check-interval=500ms"]);
    server.wait_until_ready();

    let event = wait_for("the Event", || cluster.events("WebhookUnreachable").pop().ok_or(()));
    let message = event["message"].as_str().unwrap();
    for part in ["cannot reach /mutate and /validate", "firewall", "10250", "hostNetwork", "webhook.url"] {
        assert!(message.contains(part), "{message}");
    }
    assert_eq!((&event["type"], &event["metadata"]["namespace"]), (&json!("Warning"), &json!("runner-gate")));
    assert_eq!(server.metric("runner_gate_reachable", &[]), 0.0);
    eventually("several checks to fail", || server.process.log().matches("runner-gate is unreachable").count() >= 3);
    assert_eq!(cluster.events("WebhookUnreachable").len(), 1);

    let _route = Service::listen(cluster.webhook_port, &[server.port]);
    server.wait_for_metric("runner_gate_reachable", &[], 1.0);
    eventually("the recovery's Event", || cluster.events("WebhookReachable").len() == 1);
    assert_eq!(
        cluster.api.get("/api/v1/namespaces/runner-gate/configmaps/runner-gate-probe").code,
        404,
        "the check must store nothing"
    );

    // The probe would still get through, but no longer speaks for the pods' webhook.
    let astray = json!({
        "name": "inject.runner-gate.internal",
        "clientConfig": {"url": format!("https://127.0.0.1:{}/mutate", free_port())},
    });
    cluster.api.send("PATCH", Cluster::MUTATING, &json!({"webhooks": [astray]})).ok();
    server.wait_for_metric("runner_gate_reachable", &[], 0.0);
    server.wait_for_log("the clientConfig of inject.runner-gate.internal differs");
}

#[test]
fn where_mutating_policies_are_not_served_the_rest_works_and_both_the_log_and_doctor_say_why() {
    let cluster = shared::cluster();
    let policy = shipped_policy() + "injectNatively: true\n";
    crate::adoption::set_installed_policy(&cluster, &policy);
    let server = Server::spawn(&cluster, &policy, cluster.webhook_port, &[]);
    server.wait_for_log("does not serve MutatingAdmissionPolicy");
    eventually("injection", || is_injected(&cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job()).ok()));
    cluster.runner_gate(&["doctor"]).expect(1, &["FAIL    native injection", "feature gate"]);
}
