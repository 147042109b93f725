//! `runner-gate explain`, on what a real API server and scheduler say.

use serde_json::{Value, json};

use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Server, eventually, run_in, shipped_policy};

#[test]
fn a_waiting_job_is_explained_by_its_pod_its_url_and_then_its_events() {
    let mut cluster = shared::cluster_of(&[dedicated_node("ci-1"), general_nodes()[1].clone()]);
    cluster.start_controllers();
    let create = |name: &str, pod: Value| {
        cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &pod.named(name)).ok();
        cluster.node_of("gitlab-runner", name)
    };
    assert_eq!(create(JOB_NAME, job().with_spec(json!({"nodeSelector": {"zone": "z"}}))), None);
    let obstacles = ["no node has zone=z, which the job or its runner asks for"];
    for args in [&["explain", JOB_NAME][..], &["explain", "-n=gitlab-runner", JOB_NAME], &["explain", JOB_URL]] {
        assert!(!cluster.runner_gate(args).expect(1, &obstacles).stdout.contains(JOB_SECRET));
    }
    eventually("the scheduler's Event", || !cluster.events("FailedScheduling").is_empty());
    cluster.api.delete(&format!("/api/v1/namespaces/gitlab-runner/pods/{JOB_NAME}")).ok();
    // The scheduler adds this when it sees the pod being deleted, which depends on timing.
    let last_word = cluster.events("FailedScheduling")[0].clone().with(json!({
        "metadata": {"name": format!("{JOB_NAME}.last"), "resourceVersion": null, "uid": null},
        "message": format!("skip schedule deleting pod: gitlab-runner/{JOB_NAME}"),
    }));
    cluster.api.send("POST", "/api/v1/namespaces/gitlab-runner/events", &last_word).ok();
    cluster.runner_gate(&["explain", JOB_NAME]).expect(1, &["from its Events", "untolerated taint"]);
    let waiting = format!("Waiting for pod gitlab-runner/{JOB_NAME} to be running, status is Pending");
    cluster.write(
        "job.log",
        &saved_log(&[&waiting, "ERROR: Job failed (system failure): timed out waiting for pod to start"]),
    );
    cluster.runner_gate(&["explain", "--log=job.log"]).expect(1, &["No open node matches"]);
    assert_eq!(cluster.runner_gate(&["explain", "-o=json", "never"]).expect(2, &[]).json()["verdict"], "unknown");

    let _server = Server::start(&cluster, &shipped_policy(), &[]);
    assert_eq!(create("foreign", job_with_helper("s390x-v17.9.1")), None);
    cluster
        .runner_gate(&["explain", "foreign"])
        .expect(1, &["no node has kubernetes.io/arch=s390x, which the job or its runner"]);

    let mut greedy = job();
    greedy["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "100"}});
    assert_eq!(create("greedy", greedy), None);
    cluster.runner_gate(&["explain", "greedy"]).expect(1, &["CPU, and the largest node that would serve has 64"]);

    let runner = cluster.api.acting_as(RUNNER);
    for (name, spec, says) in [
        ("gated", json!({"schedulingGates": [{"name": "queue"}]}), "A scheduling gate"),
        (
            "forgotten",
            json!({"schedulerName": "absent"}),
            "Likely cause: No scheduler has looked at the job.\n  its scheduler is absent",
        ),
    ] {
        runner.create_pod("gitlab-runner", &job().named(name).with_spec(spec)).ok();
        cluster.runner_gate(&["explain", name]).expect(1, &[says]);
    }
    create("healthy", job());
    let running = json!({"status": {"phase": "Running"}});
    cluster.api.send("PATCH", "/api/v1/namespaces/gitlab-runner/pods/healthy/status", &running).ok();
    cluster.runner_gate(&["explain", "healthy"]).expect(0, &["is Running on node ci-1, as ci-job"]);
}

#[test]
fn a_real_forbidden_is_read() {
    let cluster = shared::cluster();
    let job = cluster.api.with_token(&cluster.token_of("gitlab-runner", "ci-job"));
    for (path, says) in [
        ("/apis/apps/v1/namespaces/apps/deployments", "gitlab-runner/ci-job may not list deployments in apps"),
        ("/api/v1/nodes", "may not list nodes in the whole cluster"),
    ] {
        let log = failed_script("kubectl get", &format!("Error from server (Forbidden): {}", job.get(path).message()));
        run_in(cluster.dir(), &["explain", "--log=-"], log.as_bytes()).expect(1, &[says]);
    }
}
