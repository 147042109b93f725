//! The Event that tells a job why it cannot run, and the metrics of jobs.

use serde_json::{Value, json};

use crate::cases::policy;
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, eventually, free_port, shipped_policy, wait_for};

fn set_status(cluster: &Cluster, name: &str, status: Value) {
    cluster
        .api
        .send("PATCH", &format!("/api/v1/namespaces/gitlab-runner/pods/{name}/status"), &json!({"status": status}))
        .ok();
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"containerStatuses": [{"name": "build", "state": {"waiting": {"reason": reason, "message": message}}}]})
}

#[test]
fn each_cause_is_told_once_and_counted_only_if_the_job_ends_in_it() {
    let cluster = shared::cluster();
    let required = policy(json!({"nodes": {"placement": "require"}})).to_string();
    let server = Server::start(&cluster, &required, &[]);
    let mut second = Server::spawn(&cluster, &required, free_port(), &[]);
    second.wait_until_ready();
    let told = |text: &str| {
        cluster.events("JobCannotRun").iter().filter(|it| it["message"].as_str().unwrap().contains(text)).count()
    };
    let no_room = json!({"conditions": [{
        "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/8 nodes are available: 2 Insufficient cpu.",
    }]});
    for name in ["late", "bad-image"] {
        cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &job().named(name)).ok();
        set_status(&cluster, name, no_room.clone());
    }
    cluster.api.create_pod("apps", &nginx().with(json!({"metadata": {"labels": {"pod": "web"}}}))).ok();
    cluster.api.send("PATCH", "/api/v1/namespaces/apps/pods/nginx/status", &json!({"status": no_room})).ok();
    eventually("both Events", || told("the nodes that are large enough are full") == 2);

    assert_eq!(server.metric("runner_gate_jobs_waiting", &[r#"pool="ci""#]), 2.0);

    for name in ["late", "bad-image"] {
        let binding = json!({"metadata": {"name": name}, "target": {"name": "ci-1"}});
        cluster.api.send("POST", &format!("/api/v1/namespaces/gitlab-runner/pods/{name}/binding"), &binding).ok();
    }
    set_status(&cluster, "late", json!({"phase": "Running"}));
    for _ in 0..3 {
        set_status(
            &cluster,
            "bad-image",
            waiting("ErrImagePull", "failed to pull and unpack image \"app:1\": app:1: not found"),
        );
        set_status(&cluster, "bad-image", waiting("ImagePullBackOff", "Back-off pulling image \"app:1\""));
        // As between two tries.
        set_status(&cluster, "bad-image", waiting("ContainerCreating", ""));
    }
    for name in ["late", "bad-image"] {
        cluster.api.delete(&format!("/api/v1/namespaces/gitlab-runner/pods/{name}")).ok();
    }
    server.wait_for_metric("runner_gate_job_failures_total", &["cannot_pull", r#"pool="ci""#], 1.0);
    eventually("the pull's Event", || told("image app:1") == 1);
    assert_eq!([told("runner-gate"), told(JOB_SECRET)], [3, 0]);
    assert_eq!(
        ["runner_gate_job_failures_total", "runner_gate_job_wait_seconds_count"].map(|name| server.metric(name, &[])),
        [1.0; 2]
    );
    assert_eq!(server.metric("runner_gate_jobs_waiting", &[]), 0.0);
    assert_eq!(second.metric("runner_gate_job_failures_total", &["node_lost"]), 0.0);
    assert_eq!(second.try_metric("runner_gate_jobs_waiting", &[]), None);
}

#[test]
fn two_thousand_jobs_cost_little_and_five_hundred_failures_are_all_told() {
    let cluster = cluster();
    let pod = cluster.api.create_pod("gitlab-runner", &job().with_spec(json!({"nodeName": "ci-1"}))).ok();
    let server = Server::start(&cluster, &shipped_policy(), &["--scan-interval=0s"]);
    let before = server.process.memory("RssAnon");
    cluster.etcd.store_copies(&pod.clone().with(json!({"status": {"phase": "Running"}})), 2000);
    let failed = pod.with(json!({"status": {"phase": "Failed", "reason": "Evicted", "message": "Gone"}}));
    cluster.etcd.store_copies(&failed.clone().with(json!({"metadata": {"uid": "first"}})).named("first"), 1);
    eventually("the watch to have seen them all", || cluster.events("JobCannotRun").len() == 1);
    let growth = server.process.memory("RssAnon").saturating_sub(before) >> 20;
    println!("2,000 running jobs added {growth} MiB");
    assert!(growth < 10);

    // Each gets a revision of its own, as from the API server. A watch that resumes skips the rest of its last revision.
    for name in (0..500).map(|number| format!("broken-{number}")) {
        cluster.etcd.store_copies(&failed.clone().named(&name).with(json!({"metadata": {"uid": name}})), 1);
    }
    wait_for("an Event for each", || {
        assert!(is_injected(&cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job().named("next")).ok()));
        let told = cluster.events("JobCannotRun").len();
        (told == 501).then_some(()).ok_or(told)
    });
}

#[test]
fn a_missing_right_turns_it_off_with_one_line() {
    let cluster = shared::empty();
    let policy = cluster.install_chart(&crate::support::repository().join("manifests/chart"), "jobEvents=false");
    let server = Server::start(&cluster, &policy, &[]);
    server.wait_for_log("job Events are off, for lack of the right to watch pods");
    assert_eq!(server.metric("runner_gate_task_errors_total", &["job-events"]), 0.0);
}
