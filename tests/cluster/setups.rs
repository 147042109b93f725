//! The example policies, on clusters like the ones that they are for, with the real scheduler.

use serde_json::{Value, json};

use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, repository, wait_for};

fn example(name: &str) -> String {
    std::fs::read_to_string(repository().join(format!("examples/policies/{name}.yaml"))).unwrap()
}

fn scheduling(nodes: &[Value]) -> shared::Shared {
    let mut cluster = shared::cluster_of(nodes);
    cluster.start_controllers();
    cluster
}

fn run_job(cluster: &Cluster, index: usize, helper: &str) -> Option<String> {
    let name = format!("runner-2yuzdyea--project-158-concurrent-{index}-niolypqc");
    cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &job_with_helper(helper).named(&name)).ok();
    cluster.node_of("gitlab-runner", &name)
}

/// Deploys one replica through the real controllers, and returns the node that it gets.
fn deploy(cluster: &Cluster, namespace: &str, name: &str, pod: &Value) -> Option<String> {
    cluster
        .api
        .send("POST", &format!("/apis/apps/v1/namespaces/{namespace}/deployments"), &workload("Deployment", name, pod))
        .ok();
    let pod = wait_for("the pod", || {
        cluster.api.list(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector=app={name}")).pop().ok_or(())
    });
    cluster.node_of(namespace, pod["metadata"]["name"].as_str().unwrap())
}

#[test]
fn jobs_run_on_the_architecture_of_their_helper_in_a_mixed_cluster() {
    let cluster =
        scheduling(&[node("pi-1", "arm64", &[], &[]), node("pi-2", "arm64", &[], &[]), node("nuc", "amd64", &[], &[])]);
    let unaided: Vec<_> = (0..6).map(|index| run_job(&cluster, index, "x86_64-v17.9.1").unwrap()).collect();
    assert!(
        unaided.iter().any(|node| node.starts_with("pi-")),
        "the fault does not show without runner-gate: {unaided:?}"
    );

    let _server = Server::start(&cluster, &example("mixed-architectures"), &[]);
    for index in 6..12 {
        assert_eq!(run_job(&cluster, index, "x86_64-v17.9.1").as_deref(), Some("nuc"));
    }
    assert!(run_job(&cluster, 12, "arm64-v17.9.1").unwrap().starts_with("pi-"));
}

#[test]
fn a_labelled_dedicated_node_runs_the_manager_and_its_jobs_and_no_nginx() {
    let cluster = scheduling(&[[dedicated_node("ci-1")].as_slice(), &general_nodes()].concat());
    let _server = Server::start(&cluster, &example("dedicated-node"), &[]);

    let manager = manager_pod().with_spec(json!({"nodeSelector": {"dedicated": "gitlab-runner"}}));
    assert_eq!(deploy(&cluster, "gitlab-runner", "manager", &manager).as_deref(), Some("ci-1"));
    assert_eq!(run_job(&cluster, 0, "x86_64-v17.9.1").as_deref(), Some("ci-1"));
    assert_eq!(deploy(&cluster, "gitlab-runner", "pause", &pause_pod()).as_deref(), Some("ci-1"));

    cluster
        .api
        .acting_as(DEVELOPER)
        .create_pod("apps", &intruder())
        .assert_rejected("names its taint dedicated=gitlab-runner:NoExecute");
    let drawn_to_it = tolerate_all().with_spec(crate::cases::prefers("dedicated", "gitlab-runner"));
    assert!(deploy(&cluster, "apps", "add-on", &drawn_to_it).unwrap().starts_with("general-"));

    cluster
        .api
        .send(
            "POST",
            "/apis/apps/v1/namespaces/monitoring/daemonsets",
            &workload("DaemonSet", "agent", &tolerate_all()),
        )
        .ok();
    let on_pool = "/api/v1/namespaces/monitoring/pods?fieldSelector=spec.nodeName=ci-1";
    wait_for("the DaemonSet's pod on the dedicated node", || cluster.api.list(on_pool).pop().ok_or(()));
}

#[test]
fn a_node_group_with_only_the_taint_runs_the_manager_and_its_jobs_and_no_nginx() {
    let cluster = scheduling(&[node("group-1", "amd64", &[], &["dedicated=gitlab-runner:NoExecute"])]);
    let server = Server::start(&cluster, &example("tainted-node-group"), &[]);
    assert_eq!(deploy(&cluster, "gitlab-runner", "manager", &manager_pod()).as_deref(), Some("group-1"));
    assert_eq!(deploy(&cluster, "apps", "nginx", &nginx()), None);

    // The shipped policy names a label that this node lacks, and must work all the same.
    for (index, policy) in [example("tainted-node-group"), crate::support::shipped_policy()].iter().enumerate() {
        server.set_policy(&cluster, policy);
        assert_eq!(run_job(&cluster, index, "x86_64-v17.9.1").as_deref(), Some("group-1"));
        let developer = cluster.api.acting_as(DEVELOPER);
        developer.create_pod("apps", &intruder()).assert_rejected("names its taint");
        developer
            .create_pod("apps", &nginx().with_spec(json!({"nodeName": "group-1"})))
            .assert_rejected("spec.nodeName is its node group-1");
    }
}

#[test]
fn the_example_account_cures_forbidden_and_keeps_the_runners_token_closed() {
    let cluster = shared::cluster_of(&general_nodes());
    let in_a_job = |command: &str| {
        let job = cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job()).ok();
        let kubeconfig = cluster.kubeconfig_of("gitlab-runner", job["spec"]["serviceAccountName"].as_str().unwrap());
        let args =
            ["--kubeconfig", kubeconfig.to_str().unwrap(), "-n", "gitlab-runner"].into_iter().chain(command.split(' '));
        cluster.kubectl(&args.collect::<Vec<_>>())
    };
    let refused = String::from_utf8(in_a_job("get pods").stderr).unwrap();
    assert!(refused.contains(r#"gitlab-runner:default" cannot list resource "pods""#), "{refused}");

    cluster.kubectl_ok(&["apply", "-f", repository().join("examples/deploy/job-account.yaml").to_str().unwrap()]);
    let _server = Server::start(&cluster, &example("job-account"), &[]);
    assert!(in_a_job("get pods -n ci-sandbox").status.success());
    for right in [
        "get pods",
        "list pods",
        "get secrets",
        "list secrets",
        "create pods",
        "create pods --subresource=exec",
        "get pods --subresource=log",
        "patch deployments",
    ] {
        assert_eq!(in_a_job(&format!("auth can-i {right}")).stdout, b"no\n", "{right}");
    }
    let as_manager = job().with_spec(json!({"serviceAccountName": "gitlab-runner"}));
    cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &as_manager).assert_rejected("does not allow its jobs");
}

#[test]
fn a_jobs_kubectl_apply_works_with_the_injected_account_and_its_pod_is_no_job() {
    let cluster = shared::cluster_of(&general_nodes());
    cluster.kubectl_ok(&[
        "-n",
        "gitlab-runner",
        "create",
        "role",
        "deploy",
        "--verb=get,create,patch",
        "--resource=pods",
    ]);
    let accounts = ["--serviceaccount=gitlab-runner:ci-job", "--serviceaccount=gitlab-runner:gitlab-runner"];
    cluster.kubectl_ok(
        &[&["-n", "gitlab-runner", "create", "rolebinding", "deploy", "--role=deploy"], &accounts[..]].concat(),
    );
    let run_job_that_applies = |name: &str| {
        let job = cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job()).ok();
        let kubeconfig = cluster.kubeconfig_of("gitlab-runner", job["spec"]["serviceAccountName"].as_str().unwrap());
        cluster.write("app.json", &nginx().named(name).to_string());
        cluster.kubectl(&[
            "--kubeconfig",
            kubeconfig.to_str().unwrap(),
            "-n",
            "gitlab-runner",
            "apply",
            "-f",
            "app.json",
        ])
    };
    let refused = String::from_utf8(run_job_that_applies("app").stderr).unwrap();
    assert!(
        refused.contains(r#"User "system:serviceaccount:gitlab-runner:default" cannot get resource "pods""#),
        "{refused}"
    );

    let server = Server::start(&cluster, &example("job-account"), &[]);
    for account in ["ci-job", "gitlab-runner"] {
        server.set_policy(
            &cluster,
            &example("job-account").replace("serviceAccount: ci-job", &format!("serviceAccount: {account}")),
        );
        let applied = run_job_that_applies(account);
        assert!(applied.status.success(), "{applied:?}");
        let app = cluster.api.get(&format!("/api/v1/namespaces/gitlab-runner/pods/{account}")).ok();
        assert!(!is_injected(&app) && app["spec"]["serviceAccountName"] == "default", "{app}");
    }
}
