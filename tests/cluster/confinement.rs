//! Confined jobs beside the real scheduler, and what the commands say of them.

use serde_json::json;

use crate::adoption::add_runner;
use crate::cases::example;
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Server, eventually};

#[test]
fn a_privileged_job_waits_for_a_full_pool_and_one_that_got_out_is_found() {
    let full = dedicated_node("ci-1").with(json!({"status": {"allocatable": {"pods": "0"}}}));
    let mut cluster = shared::cluster_of(&[full, general_nodes()[0].clone()]);
    cluster.start_controllers();
    add_runner(&cluster, "gitlab-runner", "[[runners]]\n[runners.kubernetes]\nprivileged = true\n");
    let run = |index: u32, is_privileged: bool| {
        let name = format!("runner-a-project-1-concurrent-{index}-x");
        let pod = job().named(&name).with_spec(json!({"hostPID": is_privileged}));
        cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &pod).ok();
        cluster.node_of("gitlab-runner", &name)
    };
    assert_eq!(run(0, true).as_deref(), Some("general-amd64"), "with the server down, no job is refused");
    let advice = "are privileged, and can run outside pool \"ci\", on general-amd64";
    assert!(cluster.runner_gate(&["doctor"]).stdout.contains(advice));
    cluster.runner_gate(&["init"]).expect(0, &["Add confine: privileged"]);

    let policy = example("confined-jobs").to_string();
    cluster.write("policy.json", &policy);
    let server = Server::start(&cluster, &policy, &[]);
    let calls = cluster.webhook_calls();
    assert_eq!(run(1, true), None);
    assert_eq!(cluster.webhook_calls(), calls + 2.0);
    cluster.api.acting_as(DEVELOPER).try_pod("apps", &nginx().with_spec(json!({"hostPID": true}))).ok();
    assert_eq!(cluster.webhook_calls(), calls + 2.0);
    assert_eq!(run(2, false).as_deref(), Some("general-amd64"));

    server.wait_for_metric("runner_gate_scan_findings", &["unconfined"], 1.0);
    eventually("the Event", || cluster.events("JobNotConfined").len() == 1);
    cluster.runner_gate(&["scan", "--policy=policy.json"]).expect(1, &["concurrent-0-x", "1 unconfined job"]);
    assert!(!cluster.runner_gate(&["doctor", "--policy=policy.json"]).stdout.contains(advice));

    drop(server);
    let elsewhere = job().with_spec(json!({"hostPID": true, "nodeSelector": {"dedicated": "db"}}));
    let runner = cluster.api.acting_as(RUNNER);
    eventually("the backstop", || {
        runner.try_pod("gitlab-runner", &elsewhere).is_rejected_for("to which pool \"ci\" confines it")
    });
    assert_eq!(run(3, true).as_deref(), Some("general-amd64"));
}
