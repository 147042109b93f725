//! Seeded jobs through a real API server four ways: with the webhook, the mutating policies, both and neither.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cases::generated::{Generator, Request, rounds};
use crate::cases::untidy::{can_start, fits};
use crate::native::{NATIVE_RECORD, bare_cluster, install};
use crate::support::fixtures::*;
use crate::support::{Cluster, Server};

const CONFINED: &str = "runner-gate/confined";
const SWITCHES: [&str; 2] = ["test/no-webhook", "test/no-policies"];

/// Lets a label turn either off, so that one control plane serves all four ways.
fn add_switches(cluster: &Cluster) {
    let unless = |key: &str| json!({"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]});
    for (path, name) in [(Cluster::MUTATING, "inject"), (Cluster::VALIDATING, "guard")] {
        let webhook = json!({"name": format!("{name}.runner-gate.internal"), "objectSelector": unless(SWITCHES[0])});
        cluster.api.send("PATCH", path, &json!({"webhooks": [webhook]})).ok();
    }
    let resources = json!({"objectSelector": unless(SWITCHES[1])});
    let binding = json!({"spec": {"matchResources": resources}});
    cluster.api.send("PATCH", &format!("{}/runner-gate-inject", Cluster::MUTATING_BINDINGS), &binding).ok();
    // The chart would add one for each account of each generated policy.
    cluster.api.delete(&format!("{}/runner-gate-account", Cluster::MUTATING_BINDINGS)).ok();
    for name in ["ci-job", "private", "absent", "deployer"] {
        let parameter = json!({"name": name, "parameterNotFoundAction": "Allow"});
        let spec = json!({"policyName": "runner-gate-account", "matchResources": resources, "paramRef": parameter});
        cluster.api.send("POST", Cluster::MUTATING_BINDINGS, &json!({"metadata": {"name": name}, "spec": spec})).ok();
    }
}

/// The pod without what differs from one request to the next, or `None` if it was rejected; and the warnings.
fn admit(cluster: &Cluster, request: &Request, switches: &[&str]) -> (Option<Value>, BTreeSet<String>) {
    let labels = |value: Value| {
        json!({
            "metadata": {"labels": switches.iter().map(|key| (*key, value.clone())).collect::<Value>()},
        })
    };
    let answer = cluster
        .api
        .acting_as(request.requester.clone())
        .try_pod(request.namespace, &request.pod.clone().with(labels(json!(""))));
    let warnings = answer.warnings.iter().cloned().collect();
    if answer.is_rejected_for("runner-gate: ") {
        return (None, BTreeSet::new());
    }
    let mut text = answer.body.to_string();
    if let Some(start) = text.find("kube-api-access-") {
        text = text.replace(&text[start..start + 21], "token");
    }
    let pod = serde_json::from_str::<Value>(&text).unwrap().with(labels(Value::Null));
    let pod = pod.with(json!({"metadata": {"annotations": {NATIVE_RECORD: null}}}));
    let map = |key: &str| json!({}).with(pod["metadata"].get(key).cloned().unwrap_or(json!({})));
    (Some(json!({"labels": map("labels"), "annotations": map("annotations"), "spec": pod["spec"]})), warnings)
}

/// Whether `part` differs from `plain` only where, and as, `whole` does.
fn is_between(plain: &Value, part: &Value, whole: &Value) -> bool {
    match part {
        _ if part == plain || part == whole => true,
        Value::Object(own) => {
            let mut keys = own.keys().chain(plain.as_object().into_iter().flat_map(|plain| plain.keys()));
            keys.all(|key| is_between(&plain[key], &part[key], &whole[key]))
        }
        Value::Array(items) => {
            items.len() >= plain.as_array().map_or(0, Vec::len)
                && items.iter().enumerate().all(|(index, item)| is_between(&plain[index], item, &whole[index]))
        }
        _ => false,
    }
}

/// The fields in which `native` falls short of `by_webhook` for no reason that docs/native.md gives.
fn undocumented_gaps(plain: &Value, native: &Value, by_webhook: &Value) -> Vec<String> {
    let own = &plain["spec"];
    let has_own_placement = ["nodeSelector", "affinity", "nodeName"].iter().any(|field| !own[field].is_null());
    let mut gaps = Vec::new();
    let mut native = native.clone();
    if has_own_placement {
        // That label goes with the pool's selector.
        native = native.with(json!({"labels": {CONFINED: by_webhook["labels"][CONFINED]}}));
    }
    for map in ["labels", "annotations"] {
        if native[map] != by_webhook[map] {
            gaps.push(map.to_owned());
        }
    }
    let fields: BTreeSet<&String> =
        [&native, by_webhook].iter().flat_map(|pod| pod["spec"].as_object().unwrap().keys()).collect();
    for field in fields {
        let is_placement = matches!(field.as_str(), "tolerations" | "nodeSelector" | "affinity");
        if native["spec"][field] != by_webhook["spec"][field] && !(is_placement && has_own_placement) {
            gaps.push(field.clone());
        }
    }
    gaps
}

#[test]
fn the_policies_do_part_of_what_the_webhook_does_and_together_they_do_the_same() {
    let cluster = bare_cluster();
    let server = Server::start(&cluster, &install(&cluster), &[]);
    add_switches(&cluster);
    let mut jobs_without_placement = 0;
    let seeds = rounds(4);
    for seed in 0..seeds {
        let mut generator = Generator::seeded(seed as u64);
        let mut policy = generator.policy().with(json!({"injectNatively": true}));
        policy["pools"][0] = policy["pools"][0]
            .take()
            .with(json!({"jobs": {"labels": {"mesh/off": "true"}, "annotations": {"example.com/note": "\"é\" ~1"}}}));
        server.set_policy(&cluster, &policy.to_string());
        cluster.wait_for_mutating_policies();
        for turn in 0..60 {
            let mut request = generator.request();
            let helper =
                generator.pick(&["x86_64-v17.9.1", "ubuntu-arm64-v17", "arm-v17.9.1", "v19.2.0", "@sha256:0a"]);
            let own = generator.pick(&[
                json!({}),
                json!({"imagePullSecrets": [{"name": "own"}]}),
                json!({"automountServiceAccountToken": true}),
            ]);
            let project = generator.pick(&[42, 158]);
            let name = format!("runner-a-project-{project}-concurrent-0-x");
            let job = [generator.placed_job(), job_with_helper(helper)].into_iter().nth(turn % 3);
            if let Some(job) = job {
                request = Request {
                    requester: RUNNER.into(),
                    namespace: "gitlab-runner",
                    pod: job
                        .with_spec(own)
                        .named(&name)
                        .with(json!({"metadata": {"labels": {"project.runner.gitlab.com/id": project.to_string()}}})),
                };
            }
            let about = format!("seed {seed}: {request:?} under {policy}");
            let by_webhook = admit(&cluster, &request, &SWITCHES[1..]);
            assert_eq!(admit(&cluster, &request, &[]), by_webhook, "{about}");
            let Some(by_webhook) = by_webhook.0 else { continue };
            let [plain, native] =
                [&SWITCHES[..], &SWITCHES[..1]].map(|switches| admit(&cluster, &request, switches).0.unwrap());
            // A job gets its helper's architecture even where no node has it. The webhook takes that back.
            let can_start_somewhere = by_webhook["spec"]["containers"][1].is_null()
                || nodes().iter().any(|node| fits(&by_webhook, node) && can_start(&by_webhook, node));
            let mut native = native;
            if !can_start_somewhere && native["spec"]["nodeSelector"].is_object() {
                let arch = json!({"kubernetes.io/arch": by_webhook["spec"]["nodeSelector"]["kubernetes.io/arch"]});
                native = native.with_spec(json!({"nodeSelector": arch}));
            }
            assert!(is_between(&plain, &native, &by_webhook), "{about}: {native} is no part of {by_webhook}");
            if by_webhook["labels"]["runner-gate/pool"].is_null() {
                continue;
            }
            let has_node = |pod: &Value| nodes().iter().any(|node| fits(pod, node) && can_start(pod, node));
            assert!(
                turn % 3 == 2 || has_node(&native) || !has_node(&plain) || !has_node(&by_webhook),
                "{about}: {native} is stranded"
            );
            assert!(turn % 3 != 1 || native == by_webhook, "{about}: {native} falls short of {by_webhook}");
            let gaps = undocumented_gaps(&plain, &native, &by_webhook);
            assert!(gaps.is_empty(), "{about}: {native} differs from {by_webhook} in {gaps:?}");
            jobs_without_placement += usize::from(turn % 3 == 1);
        }
    }
    assert!(jobs_without_placement * 9 > seeds * 60, "the seeds no longer try enough");
}
