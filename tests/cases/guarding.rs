//! Pods that may not use the pool, as they are created.

use super::*;

const HOSTNAME: &str = "kubernetes.io/hostname";

pub fn cases() -> Vec<Case> {
    [bystanders, aiming, ruled_out, steering, without_labels, workloads].iter().flat_map(|cases| cases()).collect()
}

fn pod(spec: Value) -> Value {
    nginx().with_spec(spec)
}

fn tolerating(toleration: Value) -> Value {
    pod(json!({"tolerations": [toleration]}))
}

fn asks_for_pool() -> Value {
    term("dedicated", "In", &["gitlab-runner"])
}

fn bystanders() -> Vec<Case> {
    vec![
        case("a plain pod", nginx()),
        case("an OS selector", pod(json!({"nodeSelector": {"kubernetes.io/os": "linux"}}))),
        case("a zone affinity", pod(requiring(&[term("zone", "In", &["a"])]))),
        case("the taint's key with another value", tolerating(toleration("dedicated", "db", "NoExecute"))),
        case("Exists for another effect", tolerating(json!({"operator": "Exists", "effect": "NoSchedule"}))),
        case("a mere preference for the pool", pod(prefers("dedicated", "gitlab-runner"))),
        case("only one term asks for the pool", pod(requiring(&[asks_for_pool(), term("zone", "In", &["a"])]))),
        case("the pool is one of several values", pod(requiring(&[term("dedicated", "In", &["gitlab-runner", "db"])]))),
        case("nodeName elsewhere", pod(json!({"nodeName": "general-amd64"}))),
        case("pool nodes among others by name", pod(requiring(&[term(HOSTNAME, "In", &["ci-1", "general-amd64"])]))),
    ]
}

fn aiming() -> Vec<Case> {
    let names = [
        "pool \"ci\"",
        "spec.tolerations[0] names its taint dedicated=gitlab-runner:NoExecute",
        "under exceptions in the runner-gate policy: `- {namespace: \"apps\"",
    ];
    let requires = ["spec.affinity.nodeAffinity requires its nodes"];
    let requires_label = ["spec.affinity.nodeAffinity requires its label dedicated=gitlab-runner"];
    let metal = policy(json!({"nodes": {"taints": ["metal:NoSchedule"], "label": "metal="}}));
    let everything = intruder()
        .with_spec(json!({"nodeName": "ci-1", "nodeSelector": {"dedicated": "gitlab-runner"}}))
        .with_spec(requiring(&[asks_for_pool()]));
    vec![
        case("nodeName", pod(json!({"nodeName": "ci-1"}))).rejected(&["spec.nodeName is its node ci-1"]),
        case(
            "nodeName beats a selector that rules the pool out",
            pod(json!({"nodeName": "ci-1", "nodeSelector": {"dedicated": "db"}})),
        )
        .rejected(&["spec.nodeName"]),
        case("the taint's toleration", intruder()).rejected(&names),
        case("the toleration with another effect", tolerating(toleration("dedicated", "gitlab-runner", "NoSchedule")))
            .rejected(&names),
        case(
            "the toleration with no operator or effect",
            tolerating(json!({"key": "dedicated", "value": "gitlab-runner"})),
        )
        .rejected(&names),
        case("the label's selector", pod(json!({"nodeSelector": {"dedicated": "gitlab-runner"}})))
            .rejected(&["spec.nodeSelector asks for its label dedicated=gitlab-runner"]),
        case("a hostname selector", pod(json!({"nodeSelector": {HOSTNAME: "ci-two"}})))
            .rejected(&["spec.nodeSelector asks for its node ci-two"]),
        case("the label's affinity", pod(requiring(&[asks_for_pool()]))).rejected(&requires_label),
        case(
            "every term asks, each its own way",
            pod(requiring(&[asks_for_pool(), node_name_term("ci-2"), term(HOSTNAME, "In", &["ci-1", "ci-two"])])),
        )
        .rejected(&requires),
        case("an empty term hides nothing", pod(requiring(&[asks_for_pool(), json!({})]))).rejected(&requires_label),
        case("every offending field is named", everything).rejected(&[
            "spec.nodeName",
            "spec.tolerations[0]",
            "spec.nodeSelector",
            "spec.affinity",
        ]),
        case("the key of a taint with no value", tolerating(json!({"key": "metal", "operator": "Exists"})))
            .under(&metal)
            .rejected(&["names its taint metal:NoSchedule"]),
        case("that key with a value", tolerating(toleration("metal", "other", "NoSchedule"))).under(&metal),
    ]
}

fn ruled_out() -> Vec<Case> {
    let elsewhere = |name: &str, spec: Value| case(name, intruder().with_spec(spec));
    vec![
        elsewhere("a selector for another value", json!({"nodeSelector": {"dedicated": "db"}})),
        elsewhere("NotIn the label", requiring(&[term("dedicated", "NotIn", &["gitlab-runner"])])),
        elsewhere(
            "DoesNotExist, or another value",
            requiring(&[term("dedicated", "DoesNotExist", &[]), term("dedicated", "In", &["db"])]),
        ),
        elsewhere("pinned to another node", requiring(&[node_name_term("general-amd64")])),
        elsewhere(
            "one term leaves the pool open",
            requiring(&[term("dedicated", "In", &["db"]), term("zone", "In", &["a"])]),
        )
        .rejected(&["spec.tolerations[0]"]),
        elsewhere("a selector that a future pool node could meet", json!({"nodeSelector": {"zone": "b"}}))
            .rejected(&["spec.tolerations[0]"]),
    ]
}

fn steering() -> Vec<Case> {
    let away = || requirement("dedicated", "NotIn", &["gitlab-runner"]);
    let steered = requiring(&[json!({"matchExpressions": [away()]})]);
    let zone = requirement("zone", "In", &["a"]);
    let not_named = json!({"matchFields": [requirement("metadata.name", "NotIn", &["general-arm64"])]});
    vec![
        case("tolerates everything", tolerate_all()).then(steered.clone()),
        case("Exists on the taint's key", tolerating(json!({"key": "dedicated", "operator": "Exists"})))
            .then(steered.clone()),
        case("already steered", tolerate_all().with_spec(steered)),
        case(
            "every term is steered, but an empty one stays empty",
            tolerate_all().with_spec(requiring(&[term("zone", "In", &["a"]), json!({}), not_named.clone()])),
        )
        .then(requiring(&[
            json!({"matchExpressions": [zone, away()]}),
            json!({}),
            not_named.with(json!({"matchExpressions": [away()]})),
        ])),
        case("tolerates everything, bound elsewhere", tolerate_all().with_spec(json!({"nodeName": "general-amd64"}))),
        case("too many terms to steer", tolerate_all().with_spec(requiring(&vec![term("zone", "In", &["a"]); 257])))
            .rejected(&["too many to steer"]),
    ]
}

fn without_labels() -> Vec<Case> {
    let no_label = policy(json!({"nodes": {"taints": ["group=builds:NoSchedule"], "label": null}}));
    let no_nodes_yet = policy(json!({"nodes": {"taints": ["group=later:NoSchedule"], "label": null}}));
    let node_lacks_label = policy(json!({"nodes": {"taints": ["group=builds:NoSchedule"], "label": "group=builds"}}));
    let named = |value: &str, selector: Value| {
        tolerating(toleration("group", value, "NoSchedule")).with_spec(json!({"nodeSelector": selector}))
    };
    vec![
        case("no label: nodeName", pod(json!({"nodeName": "builds-1"})))
            .under(&no_label)
            .rejected(&["spec.nodeName is its node builds-1"]),
        case("no label: Exists on the key", tolerating(json!({"key": "group", "operator": "Exists"})))
            .under(&no_label)
            .rejected(&["tolerates its taint group=builds:NoSchedule"]),
        case("no label: keyless Exists", tolerate_all()).under(&no_label).warned("give the pool a nodes.label"),
        case("no label: a selector that no pool node meets", named("builds", json!({"zone": "b"}))).under(&no_label),
        case("no label: a selector that one meets", named("builds", json!({"zone": "a"})))
            .under(&no_label)
            .rejected(&["names its taint"]),
        case(
            "no label and no node yet: Exists on the key, with a selector",
            tolerating(json!({"key": "group", "operator": "Exists"})).with_spec(json!({"nodeSelector": {"zone": "b"}})),
        )
        .under(&no_nodes_yet)
        .warned("may land on its nodes"),
        case("no label and no node yet", named("later", json!({"zone": "b"})))
            .under(&no_nodes_yet)
            .rejected(&["names its taint"]),
        case("a node lacks the label: steered, with a warning", tolerate_all())
            .under(&node_lacks_label)
            .then(requiring(&[term("group", "NotIn", &["builds"])]))
            .warned("lack the label group=builds, such as builds-1"),
        case(
            "a node lacks the label: avoiding the label is not enough",
            named("builds", Value::Null).with_spec(requiring(&[term("group", "DoesNotExist", &[])])),
        )
        .under(&node_lacks_label)
        .rejected(&["names its taint"]),
    ]
}

fn workloads() -> Vec<Case> {
    let once = json!({"spec": intruder()["spec"].take().with(json!({"restartPolicy": "Never"}))});
    let other = |version: &str, kind: &str, spec: Value| {
        json!({
            "apiVersion": version, "kind": kind, "metadata": {"name": "web"}, "spec": spec,
        })
    };
    let template = workload("", "web", &intruder())["spec"]["template"].take();
    let doomed = [
        workload("Deployment", "web", &intruder()),
        workload("StatefulSet", "web", &intruder()),
        workload("ReplicaSet", "web", &intruder()),
        other("v1", "ReplicationController", json!({"template": template})),
        other("batch/v1", "Job", json!({"template": once})),
        other("batch/v1", "CronJob", json!({"schedule": "0 0 * * *", "jobTemplate": {"spec": {"template": once}}})),
    ];
    let mut cases = Vec::from(doomed.map(|object| {
        case(&format!("a doomed {}", object["kind"]), object).warned("will be rejected: the nodes of pool \"ci\"")
    }));
    let few_daemons = policy(json!({})).with(json!({"exempt": {"daemonSetNamespaces": ["monitoring"]}}));
    let deployment = |pod: Value| workload("Deployment", "web", &pod);
    cases.extend([
        case("an exempt user's Deployment is doomed too", deployment(intruder()))
            .by(BREAK_GLASS)
            .warned("the pods of this Deployment will be rejected"),
        case("a doomed Deployment in warn mode", deployment(intruder()))
            .under(&policy(json!({"mode": "warn"})))
            .warned("would be rejected in enforce mode"),
        case("a plain Deployment", deployment(nginx())),
        case("a Deployment that will be steered", deployment(tolerate_all())),
        case("the manager's Deployment", deployment(manager_pod())).within("gitlab-runner"),
        case("a DaemonSet", workload("DaemonSet", "agent", &intruder())),
        case("an unlisted DaemonSet", workload("DaemonSet", "agent", &tolerate_all()))
            .under(&few_daemons)
            .warned("Keep the DaemonSet off these nodes, or have this added under exceptions"),
    ]);
    cases
}
