//! What `doctor` and `init` say of the ways around a pool's limits.

use serde_json::{Value, json};

use crate::adoption::{add_runner, add_runner_without_rights};
use crate::cases::policy;
use crate::shared;
use crate::support::Cluster;
use crate::support::fixtures::*;

/// "STATUS: MESSAGE REMEDY" for each line of the check.
fn doctor(cluster: &Cluster, policy: &Value, check: &str) -> String {
    cluster.write("policy.json", &policy.to_string());
    let result = cluster.runner_gate(&["doctor", "--policy=policy.json", "--output=json"]).json();
    let lines = result["checks"].as_array().unwrap().iter().filter(|line| line["check"] == check);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    lines
        .map(|line| format!("{}: {} {}\n", text(&line["status"]), text(&line["message"]), text(&line["remedy"])))
        .collect()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "wanted {parts:?} in:\n{text}");
}

#[test]
fn doctor_fails_a_runner_whose_jobs_can_choose_a_namespace_without_its_limits() {
    let cluster = shared::cluster();
    let config =
        |allowed: &str| format!("[[runners]]\n[runners.kubernetes]\nnamespace_overwrite_allowed = '{allowed}'\n");
    add_runner(&cluster, "gitlab-runner", &config("^(monitoring|kube-system|apps)$"));
    add_runner(&cluster, "gpu-runner", &config("^gpu-runner$"));
    add_runner_without_rights(&cluster, "jenkins", &config(".*"));
    let runner = |namespace: &str| json!({"namespace": namespace, "serviceAccount": "gitlab-runner"});
    let runners = ["gitlab-runner", "gpu-runner", "jenkins"].map(runner);
    let mut policy = policy(json!({"runners": runners, "nodes": {"confine": "all"}}));
    policy["exempt"]["namespaces"] = json!(["monitor*"]);
    let unlimited =
        json!({"name": "free", "runners": [runner("gitlab-runner").with(json!({"jobNamespaces": ["apps"]}))]});
    policy["pools"].as_array_mut().unwrap().push(unlimited);

    let said = doctor(&cluster, &policy, "runners");
    assert_says(
        &said,
        &[
            "fail: the jobs of runner gitlab-runner/gitlab-runner can choose an exempt or excluded namespace, where no limit holds: kube-system, monitoring",
            "fail: the jobs of runner gitlab-runner/gitlab-runner can choose a namespace in which another pool's limits hold instead: apps",
            "advice: the jobs of runner jenkins/gitlab-runner can choose an exempt or excluded namespace, and only its lack of rights",
        ],
    );
    assert!(!said.contains("gpu-runner/gitlab-runner can choose"), "{said}");
}

#[test]
fn daemon_sets_and_managers_that_share_the_nodes_are_named() {
    let cluster = shared::cluster();
    add_runner(&cluster, "gitlab-runner", &RUNNER_TOML.replace("image = ", "privileged = true\nimage = "));
    for (namespace, pod) in
        [("monitoring", tolerate_all()), ("apps", intruder()), ("jenkins", nginx()), ("kube-system", intruder())]
    {
        let path = format!("/apis/apps/v1/namespaces/{namespace}/daemonsets");
        cluster.api.send("POST", &path, &workload("DaemonSet", "agent", &pod)).ok();
    }
    let beside = "are privileged, and can share a node with a manager and take its token: gitlab-runner/gitlab-runner, on ci-1, ci-2";
    cluster.runner_gate(&["init"]).expect(
        0,
        &[
            r#"daemonSetNamespaces: ["apps","monitoring"]"#,
            "DaemonSet apps/agent aims at",
            beside,
            "confine: privileged",
        ],
    );

    let open = policy(json!({}));
    assert_says(&doctor(&cluster, &open, "runners"), &[beside, "nodes.confine: privileged"]);
    assert_says(
        &doctor(&cluster, &open, "DaemonSets"),
        &[r#"and these do: apps/agent (pool "ci") List"#, r#"["apps","monitoring"]"#],
    );
    let listed = open.with(json!({"exempt": {"daemonSetNamespaces": ["apps", "monitoring"]}}));
    assert_eq!(doctor(&cluster, &listed, "DaemonSets"), "");
}

#[test]
fn a_projects_account_need_exist_in_one_namespace_only() {
    let cluster = shared::cluster();
    let runners =
        json!([{"namespace": "gitlab-runner", "serviceAccount": "*", "jobNamespaces": ["gitlab-runner", "apps"]}]);
    let giving = |account: &str| {
        policy(
            json!({"runners": runners, "jobs": {"serviceAccount": null, "projects": [{"id": 7, "serviceAccount": account}]}}),
        )
    };
    assert_eq!(
        doctor(&cluster, &giving("private"), "accounts"),
        "ok: account private of project 7 is in gitlab-runner; its jobs in apps run as default \n"
    );
    assert_says(
        &doctor(&cluster, &giving("absent"), "accounts"),
        &["fail: account absent of project 7 does not exist in apps, gitlab-runner"],
    );
}
