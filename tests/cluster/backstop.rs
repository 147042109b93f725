//! The ValidatingAdmissionPolicy that keeps rejecting while the webhook is down.

use std::cell::LazyCell;

use runner_gate::harness::Engine;
use serde_json::{Value, json};

use crate::cases::generated::{Generator, rounds};
use crate::cases::{self, offline};
use crate::differential::{Tried, try_generated};
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, eventually, free_port, metric};

const BY_BACKSTOP: &str = "ValidatingAdmissionPolicy 'runner-gate-backstop'";

pub fn with_backstop(policy: Value) -> Value {
    policy.with(json!({"backstop": true}))
}

/// A replica that keeps the backstop current, on a port where the API server does not look for it.
pub fn unreachable_server(cluster: &Cluster, policy: &Value) -> Server {
    let mut server = Server::spawn(cluster, &policy.to_string(), free_port(), &["--self-check-interval=0s"]);
    server.wait_until_ready();
    server
}

pub fn is_rejected(cluster: &Cluster, pod: &Value) -> bool {
    cluster.api.acting_as(DEVELOPER).try_pod("apps", pod).is_rejected_for("the nodes of pool")
}

fn tolerating(key: &str, value: &str) -> Value {
    nginx().with_spec(json!({"tolerations": [toleration(key, value, "NoSchedule")]}))
}

#[test]
fn with_every_replica_dead_intruders_are_rejected_and_everyone_else_starts() {
    let cluster = shared::cluster();
    let server = unreachable_server(
        &cluster,
        &with_backstop(cases::policy(json!({"jobs": {"projects": [{"id": 42, "serviceAccount": "deployer"}]}}))),
    );
    eventually("the backstop", || is_rejected(&cluster, &intruder()));
    drop(server);

    let developer = cluster.api.acting_as(DEVELOPER);
    for (spec, field) in [
        (
            json!({"tolerations": [ci_toleration()]}),
            "spec.tolerations names its taint dedicated=gitlab-runner:NoExecute",
        ),
        (
            json!({"nodeSelector": {"dedicated": "gitlab-runner"}}),
            "spec.nodeSelector asks for its label dedicated=gitlab-runner",
        ),
        (requiring(&[term("dedicated", "In", &["gitlab-runner"])]), "spec.affinity.nodeAffinity requires its label"),
    ] {
        let gated =
            developer.create_pod("apps", &nginx().with_spec(json!({"schedulingGates": [{"name": "queue"}]}))).ok();
        let updated = developer.send(
            "PUT",
            "/api/v1/namespaces/apps/pods/nginx",
            &offline::updated(&gated, &json!({"spec": spec})),
        );
        developer.delete("/api/v1/namespaces/apps/pods/nginx").ok();
        for answer in [developer.try_pod("apps", &nginx().with_spec(spec)), updated] {
            [BY_BACKSTOP, "pool \"ci\"", field].iter().for_each(|reason| answer.assert_rejected(reason));
        }
    }
    let thief = job().with_spec(json!({"serviceAccountName": "deployer"}));
    cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &thief).assert_rejected("reserves for another project");

    let aimed = |pod: Value| {
        pod.with_spec(json!({"tolerations": [ci_toleration()], "nodeSelector": {"dedicated": "gitlab-runner"}}))
    };
    for (user, namespace, pod) in [
        (RUNNER, "gitlab-runner", aimed(job())),
        (RUNNER, "gitlab-runner", thief.named("runner-a-project-42-concurrent-0-x")),
        (REPLICA_SETS, "gitlab-runner", aimed(manager_pod())),
        (REPLICA_SETS, "gitlab-runner", aimed(pause_pod())),
        (DAEMON_SETS, "monitoring", aimed(nginx())),
        (cases::BREAK_GLASS, "apps", aimed(nginx())),
        (DEVELOPER, "kube-system", aimed(nginx())),
        (DEVELOPER, "apps", tolerate_all()),
        (DEVELOPER, "apps", nginx()),
    ] {
        cluster.api.acting_as(user).try_pod(namespace, &pod).ok();
    }

    // The emergency switch from the failure page.
    cluster.kubectl_ok(&["delete", "validatingadmissionpolicybinding", "runner-gate-backstop"]);
    eventually("the backstop to let go", || !is_rejected(&cluster, &intruder()));
}

#[test]
fn it_is_inert_by_default_follows_modes_and_reloads_and_admits_on_an_error() {
    let cluster = cluster();
    let evaluations = || metric(&cluster.api.metrics(), "apiserver_validating_admission_policy_check_total", &[]);
    let server = unreachable_server(&cluster, &cases::policy(json!({})));
    assert!(!is_rejected(&cluster, &intruder()) && evaluations().is_none());
    assert_eq!(
        server.try_metric("runner_gate_reachable", &[]),
        None,
        "with no self-check, nothing may say unreachable"
    );

    let enforcing = with_backstop(cases::policy(json!({})));
    for lenient in [
        cases::policy(json!({})),
        enforcing.clone().with(json!({"mode": "audit"})),
        with_backstop(cases::policy(json!({"mode": "warn"}))),
    ] {
        server.mount.swap(&[("policy.yaml", &enforcing.to_string())]);
        eventually("rejections to start", || is_rejected(&cluster, &intruder()));
        server.mount.swap(&[("policy.yaml", &lenient.to_string())]);
        eventually("rejections to stop", || !is_rejected(&cluster, &intruder()));
    }

    assert!(evaluations().is_some());

    // The API server stores a Gt whose bound is no number, on which int() fails.
    server
        .mount
        .swap(&[("policy.yaml", &with_backstop(cases::policy(json!({"nodes": {"label": "tier=5"}}))).to_string())]);
    let above = |bound: &str| intruder().with_spec(requiring(&[term("tier", "Gt", &[bound])]));
    eventually("rejections to start", || is_rejected(&cluster, &above("1")));
    cluster.api.acting_as(DEVELOPER).try_pod("apps", &above("x")).ok();
    // Failing closed shows that it was an error, and not the rule, that let the pod in.
    cluster.api.send("PATCH", Cluster::BACKSTOP, &json!({"spec": {"failurePolicy": "Fail"}})).ok();
    eventually("the error to show", || {
        cluster.api.try_pod("apps", &above("x")).message().contains("resulted in error")
    });
}

#[test]
fn while_the_webhook_is_up_a_rejection_is_its_own_and_counted_once() {
    let cluster = shared::cluster();
    let policy = with_backstop(cases::policy(json!({})));
    let idle = unreachable_server(&cluster, &policy);
    eventually("the backstop", || is_rejected(&cluster, &intruder()));
    drop(idle);
    let server = Server::start(&cluster, &policy.to_string(), &[]);

    let developer = cluster.api.acting_as(DEVELOPER);
    let stored = developer.create_pod("apps", &nginx().named("updated")).ok();
    let change = offline::updated(&stored, &json!({"spec": {"tolerations": [ci_toleration()]}}));
    let updated = developer.send("PUT", "/api/v1/namespaces/apps/pods/updated", &change);
    for (name, answer) in
        [("created", developer.create_pod("apps", &intruder().named("created"))), ("updated", updated)]
    {
        answer.assert_rejected("] names its taint dedicated=gitlab-runner:NoExecute");
        assert!(!answer.message().contains(BY_BACKSTOP));
        assert_eq!(server.audit_of(name).len(), 1);
    }
    assert_eq!(server.metric("runner_gate_decisions_total", &[r#"action="reject""#]), 2.0);
}

#[test]
fn at_the_stated_limits_the_filter_and_the_backstop_stay_on() {
    let cluster = shared::cluster();
    let policy = large_policy(200, 5, 25);
    ["default", "deploy-199-project-24"].iter().for_each(|name| cluster.add_account(&account("team-199", name)));
    let idle = unreachable_server(&cluster, &policy);
    // As heavy as a pod can be before the filter stops reading it, and offending only the last pool.
    let others = (0..61).map(|index| toleration("other", &format!("v{index}"), "NoSchedule"));
    let tolerations: Value = others.chain([toleration("example.com/team", "team-199", "NoSchedule")]).collect();
    let terms = vec![json!({"matchExpressions": vec![requirement("example.com/team", "NotIn", &["x", "y"]); 16]}); 16];
    let heavy = nginx().with_spec(json!({"tolerations": tolerations})).with_spec(requiring(&terms));
    eventually("the backstop", || is_rejected(&cluster, &tolerating("example.com/team", "team-199")));
    cluster.api.acting_as(DEVELOPER).try_pod("apps", &heavy).assert_rejected("pool \"team-199\"");
    let runner = cluster.api.acting_as("system:serviceaccount:team-199:gitlab-runner-4");
    let deploying = job().with_spec(json!({"serviceAccountName": "deploy-199-project-24"}));
    runner.try_pod("team-199", &deploying).assert_rejected("reserves for another project");
    runner.try_pod("team-199", &deploying.named("runner-a-project-4999-concurrent-0-x")).ok();

    let calls = cluster.webhook_calls();
    cluster.api.acting_as(DEVELOPER).try_pod("apps", &nginx().with_spec(json!({"nodeSelector": {"zone": "a"}}))).ok();
    assert_eq!(cluster.webhook_calls(), calls);
    assert_eq!(idle.metric("runner_gate_rules_unpublished", &[]), 0.0);
    // The program's own pages are left out, since a debug build has many.
    let peak = (idle.process.memory("VmHWM") - idle.process.memory("RssFile")) >> 20;
    println!("peak memory was {peak} MiB");
    assert!(peak < 48);
}

#[test]
fn it_never_rejects_what_the_webhook_would_admit_and_misses_only_what_needs_live_nodes() {
    let cluster = shared::cluster();
    let server = unreachable_server(&cluster, &cases::policy(json!({})));
    let mut generator = Generator::seeded(12);
    let (mut rejections, mut caught) = (0, 0);
    let rounds = rounds(8);
    for round in 0..rounds {
        let mut policy = with_backstop(generator.policy());
        let marker = json!({
            "name": "marker", "runners": [{"namespace": "none", "serviceAccount": "none"}],
            "nodes": {"label": format!("round={round}")},
        });
        policy["pools"].as_array_mut().unwrap().push(marker);
        server.mount.swap(&[("policy.yaml", &policy.to_string())]);
        let (engine, in_other_clusters) = (offline::engine(&policy), in_other_clusters(&policy));
        eventually(&format!("the backstop of {policy}"), || {
            // No generated exception or exemption covers this user in this namespace.
            let pod = nginx().with_spec(json!({"nodeSelector": {"round": round.to_string()}}));
            cluster.api.acting_as(REPLICA_SETS).try_pod("arc-runners", &pod).is_rejected_for("the nodes of pool")
        });

        for _ in 0..100 {
            let Tried { review, bound_pod, live: backstop, offline: webhook } =
                try_generated(&cluster, &mut generator, &engine);
            match (backstop.result, webhook.result) {
                (Err(message), Ok(_)) => panic!("only the backstop rejects: {message}\n{review}\nunder {policy}"),
                (Ok(_), Err(message)) => {
                    let depends_on_nodes = in_other_clusters
                        .iter()
                        .any(|engine| offline::admit(engine, review.clone(), bound_pod.as_ref()).result.is_ok());
                    assert!(depends_on_nodes, "missed without need: {message}\n{review}\nunder {policy}");
                    rejections += 1;
                }
                (Err(_), Err(_)) => (rejections, caught) = (rejections + 1, caught + 1),
                (Ok(_), Ok(_)) => {}
            }
        }
    }
    println!("of {} requests the engine rejects {rejections}, and the backstop catches {caught}", rounds * 100);
    assert!(rejections * 16 > rounds * 100, "the seeds no longer try enough");
    assert_eq!(server.metric("runner_gate_reviews_total", &[]), 0.0, "the webhook was meant to be down");
}

/// The same policy over other nodes. A rejection that one of these lifts is one that needs live facts.
fn in_other_clusters(policy: &Value) -> Vec<LazyCell<Engine, impl FnOnce() -> Engine>> {
    let taints = [
        "dedicated=gitlab-runner:NoExecute",
        "accel=gpu:NoSchedule",
        "group=builds:NoSchedule",
        "metal=:NoSchedule",
        "dedicated=db:NoSchedule",
    ];
    let labels = ["dedicated=gitlab-runner", "dedicated=db", "accel=gpu", "group=builds", "metal=", "zone=a"];
    let names = ["ci-1", "gpu-1", "builds-1", "general-amd64", "general-arm64", "unknown"];
    let mut rng = fastrand::Rng::with_seed(0);
    let clusters = (0..150).map(|index| {
        let mut some = |all: &[&'static str]| all.iter().copied().filter(|_| rng.bool()).collect::<Vec<_>>();
        // A confined job that names a node is admitted where that node has its pool's label.
        let of_named = if index % 5 == 4 { some(&labels) } else { Vec::new() };
        let mut nodes: Vec<Value> = names.iter().map(|name| node(name, "amd64", &of_named, &[])).collect();
        if index > 0 {
            nodes.push(node("other", ["arm64", "s390x"][index % 2], &some(&labels), &some(&taints)));
        }
        LazyCell::new(move || offline::engine_on(policy, &nodes).unwrap())
    });
    clusters.collect()
}
