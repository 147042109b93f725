//! The match conditions: whom they spare, what they must never hide, and who owns them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::cases::generated::{Generator, rounds};
use crate::cases::offline::{self, binding};
use crate::cases::{self, Seen, essentials};
use crate::differential::{Tried, try_generated};
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, shipped_policy, within_five_seconds};

pub fn filter(cluster: &Cluster) -> String {
    cluster.api.get(Cluster::VALIDATING).ok()["webhooks"][0]["matchConditions"][0]["expression"]
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

#[test]
fn bystanders_make_no_webhook_call() {
    let cluster = shared::cluster();
    let server = Server::start(&cluster, &shipped_policy(), &[]);
    let (developer, scheduler) = (cluster.api.acting_as(DEVELOPER), cluster.api.acting_as("system:kube-scheduler"));
    let bystanders = [
        nginx(),
        nginx().with_spec(json!({"nodeSelector": {"kubernetes.io/os": "linux"}})),
        nginx().with_spec(requiring(&[term("topology.kubernetes.io/zone", "In", &["a", "b"])])),
        nginx().with_spec(json!({
            "tolerations": [toleration("spot", "true", "NoSchedule"), toleration("dedicated", "db", "NoExecute")],
        })),
    ];
    for policy in [cases::policy(json!({})), cases::policy(json!({})).with(json!({"backstop": true}))] {
        server.set_policy(&cluster, &policy.to_string());
        let before = cluster.webhook_calls();
        for pod in &bystanders {
            let path = "/api/v1/namespaces/apps/pods/nginx";
            developer.create_pod("apps", pod).ok();
            scheduler.send("POST", &format!("{path}/binding"), &binding(pod, "general-amd64")).ok();
            developer.send("PATCH", path, &json!({"metadata": {"labels": {"seen": "yes"}}})).ok();
            developer.delete(path).ok();
            developer
                .send(
                    "POST",
                    "/apis/apps/v1/namespaces/apps/deployments?dryRun=All",
                    &workload("Deployment", "web", pod),
                )
                .ok();
        }
        cluster
            .api
            .acting_as(DAEMON_SETS)
            .try_pod("monitoring", &tolerate_all().with_spec(requiring(&[node_name_term("ci-1")])))
            .ok();
        assert_eq!(cluster.webhook_calls(), before);

        assert!(is_injected(&cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job()).ok()));
        assert_eq!(cluster.webhook_calls(), before + 1.0, "a job needs the mutating call alone");
    }
}

#[test]
fn the_filter_never_hides_a_pod_that_the_engine_would_act_on() {
    let cluster = shared::cluster();
    let server = Server::start(&cluster, &shipped_policy(), &[]);
    let mut generator = Generator::seeded(11);
    let (mut acted_on, mut left_alone) = (BTreeMap::new(), 0);
    // With the backstop off, nothing but the webhook can produce these results.
    let requests = rounds(5) * 100;
    for _ in 0..requests / 100 {
        let policy = generator.policy();
        server.set_policy(&cluster, &policy.to_string());
        let engine = offline::engine(&policy);
        for _ in 0..100 {
            let Tried { review, live, offline, .. } = try_generated(&cluster, &mut generator, &engine);
            let kind = review["request"]["kind"]["kind"].as_str().unwrap().to_owned();
            let changes = |object: &Value| if kind == "Pod" { essentials(object) } else { Value::Null };
            let outcome = |seen: &Seen| {
                (seen.result.as_ref().map(changes).map_err(String::clone), BTreeSet::from_iter(seen.warnings.clone()))
            };
            assert_eq!(outcome(&live), outcome(&offline), "{review}\nunder {policy}");
            let is_untouched = outcome(&live) == (Ok(changes(&review["request"]["object"])), BTreeSet::new());
            *acted_on.entry(kind.clone()).or_insert(0) += usize::from(!is_untouched);
            left_alone += usize::from(is_untouched && kind == "Pod");
        }
    }
    println!("the engine acted on {acted_on:?} of {requests} requests, and the API server agreed on all");
    for (kind, one_in) in [("Pod", 5), ("Binding", 150), ("Deployment", 150), ("CronJob", 150)] {
        assert!(acted_on[kind] * one_in > requests, "the seeds no longer try enough: {acted_on:?}");
    }
    assert!(left_alone * 15 > requests * 2, "only {left_alone} were left alone, so the counts may count every pod");
    assert_eq!(cluster.missed_calls(), 0.0);
}

#[test]
fn the_server_owns_its_two_fields_and_nothing_else() {
    let cluster = shared::cluster();
    let _server = Server::start(&cluster, &shipped_policy(), &[]);
    let (bundle, derived) = (cluster.ca_bundle(), filter(&cluster));
    assert!(bundle.contains("BEGIN CERTIFICATE") && derived.contains("dedicated"), "{bundle} {derived}");
    let patch_guard = |fields: Value| {
        cluster
            .api
            .send(
                "PATCH",
                Cluster::VALIDATING,
                &json!({"webhooks": [fields.with(json!({"name": "guard.runner-gate.internal"}))]}),
            )
            .ok()
    };

    for how in [&[][..], &["--server-side"]] {
        let versions = || {
            [Cluster::MUTATING, Cluster::VALIDATING, Cluster::BACKSTOP]
                .map(|path| cluster.api.get(path).ok()["metadata"]["generation"].as_u64().unwrap())
        };
        let before = versions();
        cluster.kubectl_ok(&[&["apply", "-f", "install.json"], how].concat());
        assert_eq!(versions(), before);
        let diff = cluster.kubectl(&[&["diff", "-f", "install.json"], how].concat());
        assert!(
            diff.status.success(),
            "{how:?} shows drift: {}{}",
            String::from_utf8_lossy(&diff.stdout),
            String::from_utf8_lossy(&diff.stderr)
        );
    }

    let mut selector = cluster.api.get(Cluster::VALIDATING).ok()["webhooks"][0]["namespaceSelector"].take();
    selector["matchExpressions"].as_array_mut().unwrap().push(requirement(
        "kubernetes.azure.com/managedby",
        "NotIn",
        &["aks"],
    ));
    patch_guard(json!({"namespaceSelector": selector}));

    let published = || cluster.api.get(Cluster::VALIDATING).ok()["webhooks"][0]["clientConfig"]["caBundle"].take();
    let encoded = published();
    assert!(encoded.is_string());
    assert!(
        patch_guard(json!({"clientConfig": {"caBundle": ""}}))["webhooks"][0]["clientConfig"]["caBundle"].is_null()
    );
    within_five_seconds("caBundle coming back", || published() == encoded);
    patch_guard(json!({"matchConditions": [{"name": "runner-gate", "expression": "false"}]}));
    within_five_seconds("the filter coming back", || filter(&cluster) == derived);

    assert_eq!(cluster.api.get(Cluster::VALIDATING).ok()["webhooks"][0]["namespaceSelector"], selector);
    assert_eq!(cluster.ca_bundle(), bundle);
}

#[test]
fn a_policy_with_long_lists_gets_a_wider_filter_that_hides_nothing() {
    let cluster = shared::cluster();
    let server = Server::start(&cluster, &shipped_policy(), &[]);
    let taints: Vec<String> = (0..1500).map(|index| format!("example.com/team-{index}=yes:NoSchedule")).collect();
    server.set_policy(&cluster, &cases::policy(json!({"nodes": {"taints": taints}})).to_string());
    let pod = nginx().with_spec(json!({"tolerations": [toleration("example.com/team-1499", "yes", "NoSchedule")]}));
    cluster.api.acting_as(DEVELOPER).try_pod("apps", &pod).assert_rejected("names its taint example.com/team-1499");
    assert!(!filter(&cluster).contains("team-1499=yes"), "the list fitted, so this was not the wider filter");
    let calls = cluster.webhook_calls();
    cluster.api.acting_as(DEVELOPER).try_pod("apps", &nginx()).ok();
    assert_eq!(cluster.webhook_calls(), calls, "the wider filter still spares a plain pod");
}
