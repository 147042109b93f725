//! From audit mode to a verdict, by editing and running `runner-gate report` again.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::adoption::set_installed_policy;
use crate::cases::policy;
use crate::ledger::{QUICKLY, audit_policy, stored};
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, eventually};

pub const DAY: u64 = 86_400;

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Waits until the server has written all that it has seen.
pub fn catch_up(cluster: &Cluster) {
    let project = fastrand::u32(1_000_000..);
    let name = format!("runner-a-project-{project}-concurrent-0-x");
    cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &job().named(&name)).ok();
    cluster.api.delete(&format!("/api/v1/namespaces/gitlab-runner/pods/{name}")).ok();
    eventually("the ledger to catch up", || stored(cluster).to_string().contains(&format!("\"{project}\"")));
}

/// Makes it three days since the ledger began, with all that it was recording then.
pub fn backdate(cluster: &Cluster) {
    catch_up(cluster);
    edit_ledger(cluster, |ledger| {
        ledger["watched"] = json!([[now() - 3 * DAY, now() + 2]]);
        ledger["marks"].as_object_mut().unwrap().values_mut().for_each(|since| *since = json!(0));
    });
}

pub fn edit_ledger(cluster: &Cluster, edit: impl Fn(&mut Value)) {
    eventually("the ledger to be edited", || {
        let read = cluster.api.get(Cluster::LEDGER).ok();
        let mut ledger: Value = serde_json::from_str(read["data"]["ledger.json"].as_str().unwrap()).unwrap();
        edit(&mut ledger);
        let change = json!({"metadata": {"resourceVersion": read["metadata"]["resourceVersion"]}, "data": {"ledger.json": ledger.to_string()}});
        cluster.api.send("PATCH", Cluster::LEDGER, &change).is_ok()
    });
}

pub fn come_and_go(cluster: &Cluster, user: &str, namespace: &str, pod: Value) {
    let name = cluster.api.acting_as(user).create_pod(namespace, &pod).ok()["metadata"]["name"].take();
    cluster.api.delete(&format!("/api/v1/namespaces/{namespace}/pods/{}", name.as_str().unwrap())).ok();
}

pub fn pod_of(kind: &str, owner: &str, name: &str, pod: Value) -> Value {
    let owners = json!([{"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": "1"}]);
    pod.named(name).with(
        json!({"metadata": {"ownerReferences": owners, "labels": {"pod-template-hash": owner.rsplit('-').next()}}}),
    )
}

#[test]
fn a_draft_is_edited_until_it_is_clean_without_waiting_again() {
    let cluster = shared::cluster();
    set_installed_policy(&cluster, &audit_policy());
    cluster.runner_gate(&["report"]).expect(1, &["Nothing was watched", "too little seen", "no job of it was seen"]);
    let _server = Server::start(&cluster, &audit_policy(), &[QUICKLY]);
    let come_and_go = |user: &str, namespace: &str, pod: Value| come_and_go(&cluster, user, namespace, pod);
    let secretive = json!({"volumes": [{"name": "key", "secret": {"secretName": "secret-name"}}]});
    for run in 0..3 {
        come_and_go(
            JOBS,
            "apps",
            pod_of("Job", &format!("nightly-2950000{run}"), "n", intruder().with_spec(secretive.clone())),
        );
        come_and_go(REPLICA_SETS, "apps", pod_of("ReplicaSet", &format!("web-5d{run}"), "w", intruder()));
        come_and_go(
            RUNNER,
            "gitlab-runner",
            job().named(&format!("runner-a-project-{}-concurrent-{run}-x", 7 + run / 2)),
        );
    }
    come_and_go(REPLICA_SETS, "monitoring", pod_of("ReplicaSet", "agent-1", "a", tolerate_all()));
    come_and_go(DEVELOPER, "jenkins", nginx().named("helper").with_spec(json!({"nodeName": "ci-2"})));
    // The later and milder pod must not hide the earlier.
    for pod in [intruder(), tolerate_all()] {
        come_and_go(DEVELOPER, "arc-runners", pod.with(json!({"metadata": {"name": null, "generateName": "task-"}})));
    }
    catch_up(&cluster);
    cluster.api.delete("/api/v1/nodes/ci-2").ok();
    let text = stored(&cluster).to_string();
    assert!(!text.contains(JOB_SECRET) && !text.contains("secret-name"), "{text}");

    let apply = |kind: &str, name: &str, pod: Value| {
        cluster.write("workload.json", &workload(kind, name, &pod).to_string());
        cluster.kubectl_ok(&["-n", "apps", "apply", "-f", "workload.json"]);
    };
    apply("StatefulSet", "idle", intruder());
    let manager = json!({
        "spec": {"serviceAccountName": "gitlab-runner", "containers": [{"name": "r", "image": "gitlab/gitlab-runner"}]},
    });
    apply("Deployment", "runner", manager);
    let ran = cluster.runner_gate(&["report"]).expect(
        1,
        &[
            "Pool ci (audit): not safe. Mend the workloads",
            "rejected: CronJob nightly in apps, 3 pods, last at 20",
            "rejected: Deployment web in apps, 3 pods",
            "rejected: StatefulSet idle in apps, no new pod yet",
            "rejected: Pod helper in jenkins, 1 pod",
            "rejected: Pods task- in arc-runners, 2 pods",
            "steered: Deployment agent in monitoring, 1 pod",
            "ACCOUNT: ci-job replaces default",
            "project 7: 2 jobs",
            "project 8: 1 job",
            "system:serviceaccount:apps:gitlab-runner in apps",
        ],
    );
    println!("{}", ran.stdout);
    come_and_go(
        DEVELOPER,
        "monitoring",
        pod_of("Queue", "@all\u{202e} `!12` https://example.com -1", "live", intruder()),
    );
    catch_up(&cluster);
    let markdown = cluster
        .runner_gate(&["report", "-o=markdown"])
        .expect(1, &["## Pool ` ci `", "- ` rejected: CronJob nightly"])
        .stdout;
    let line = markdown.lines().find(|line| line.contains("@all")).unwrap();
    assert!(line.starts_with("- `` ") && line.ends_with(" ``") && !markdown.contains('\u{202e}'), "{line}");

    let last_seen = now();
    eventually("a later second", || now() > last_seen);
    apply("Deployment", "web", nginx());
    apply("StatefulSet", "idle", nginx());
    let report = cluster.runner_gate(&["report", "-o=json"]).json();
    let rejected = report["pools"][0]["workloads"].as_array().unwrap().iter().filter(|each| each["fate"] == "rejected");
    let entry = |each: &Value| {
        let offered =
            each["exception"].as_str().unwrap_or_else(|| each["message"].as_str().unwrap().split('`').nth(1).unwrap());
        serde_saphyr::from_str::<Value>(offered).unwrap()[0].take()
    };
    let mut exceptions: Vec<Value> = rejected.map(entry).collect();
    assert_eq!(exceptions.len(), 4, "{report:#}");
    assert!(
        report.to_string().contains("CronJob nightly needs these nodes\\\"}  # Admits every such pod"),
        "{report:#}"
    );
    exceptions.retain(|entry| entry["namespace"] != "monitoring");
    exceptions.push(json!({"namespace": "monitoring", "reason": "Agents"}));
    // The helper's entry has this reason too, and is used.
    exceptions.push(json!({"namespace": "storage", "reason": "It works on that node"}));

    let under = |pool: Value, since: &str| {
        cluster.write(
            "draft.json",
            &policy(pool).with(json!({"mode": "warn", "exceptions": exceptions, "exempt": null})).to_string(),
        );
        cluster.runner_gate(&["report", "--policy=draft.json", "--since", since])
    };
    under(json!({}), "7d")
        .expect(1, &["too little seen", "under a day", "web in apps was edited, and none of its pods"]);
    cluster.api.acting_as(REPLICA_SETS).create_pod("apps", &pod_of("ReplicaSet", "web-6e", "w", nginx())).ok();
    under(json!({}), "7d").expect(1, &["too little seen. Wait "]);
    backdate(&cluster);
    let safe = under(json!({}), "1d")
        .expect(0, &["safe to move to enforce", "nothing has used:\n    It works on that node\n  What"]);
    assert!(!safe.stdout.contains("rejected:"), "{safe:?}");

    under(json!({"nodes": {"taints": ["dedicated=gitlab-runner:NoExecute", "new:NoSchedule"]}}), "1d").expect(
        1,
        &[
            "too little seen. Install this policy",
            "taint new:NoSchedule with label dedicated=gitlab-runner is not being",
        ],
    );
    under(json!({"nodes": {"taints": null, "label": "dedicated=slip", "placement": "require"}}), "1d")
        .expect(1, &["too little seen", "no node has its taints or label now"]);
    under(json!({"jobs": {"nodeSelector": {"disk": "none"}}}), "1d")
        .expect(1, &["stranded: jobs in gitlab-runner", &format!("Z ({RUNNER})\n      no node")]);
    under(json!({"nodes": {"confine": "all"}}), "1d").expect(0, &["waits: jobs in gitlab-runner"]);
}
