//! The path in docs/getting-started.md, on a cluster that is already in use.

use serde_json::{Value, json};

use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, eventually, wait_for};

/// Installs a runner the way the official chart does, with the rights to run jobs.
pub fn add_runner(cluster: &Cluster, namespace: &str, toml: &str) {
    add_runner_without_rights(cluster, namespace, toml);
    cluster
        .bind_role("cluster-admin", json!({"kind": "ServiceAccount", "namespace": namespace, "name": "gitlab-runner"}));
}

pub fn add_runner_without_rights(cluster: &Cluster, namespace: &str, toml: &str) {
    let config = json!({
        "metadata": {"name": "gitlab-runner"}, "data": {"config.template.toml": toml, "entrypoint": "#!/bin/sh"},
    });
    cluster.api.send("POST", &format!("/api/v1/namespaces/{namespace}/configmaps"), &config).ok();
    let mut pod =
        manager_pod().with_spec(json!({"volumes": [{"name": "configmaps", "configMap": {"name": "gitlab-runner"}}]}));
    if !toml.contains("namespace =") {
        pod["spec"]["containers"][0]["env"] = json!([{"name": "KUBERNETES_NAMESPACE", "value": namespace}]);
    }
    let manager = workload("Deployment", "gitlab-runner", &pod)
        .with(json!({"metadata": {"labels": {"chart": "gitlab-runner-0.74.1"}}}));
    cluster.api.send("POST", &format!("/apis/apps/v1/namespaces/{namespace}/deployments"), &manager).ok();
    let ready = json!({"status": {"replicas": 1, "readyReplicas": 1}});
    cluster
        .api
        .send("PATCH", &format!("/apis/apps/v1/namespaces/{namespace}/deployments/gitlab-runner/status"), &ready)
        .ok();
}

pub fn set_installed_policy(cluster: &Cluster, policy: &str) {
    cluster
        .api
        .send(
            "PATCH",
            "/api/v1/namespaces/runner-gate/configmaps/runner-gate-policy",
            &json!({"data": {"policy.yaml": policy}}),
        )
        .ok();
}

fn findings(cluster: &Cluster, args: &[&str]) -> Vec<String> {
    let report = cluster.runner_gate(&[&["scan", "-o=json"], args].concat()).json();
    let describe = |each: &Value| ["kind", "namespace", "node"].map(|field| each[field].as_str().unwrap()).join(" ");
    report["findings"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn init_scan_audit_warn_enforce_breaks_no_job() {
    let mut cluster = shared::empty();
    [dedicated_node("ci-1")].iter().chain(&general_nodes()).for_each(|node| cluster.add_node(node));
    accounts().iter().for_each(|account| cluster.add_account(account));
    cluster.start_controllers();
    add_runner(&cluster, "gitlab-runner", RUNNER_TOML);
    let apply = |namespace: &str, kind: &str, name: &str, pod: &Value| {
        cluster
            .api
            .send(
                "POST",
                &format!("/apis/apps/v1/namespaces/{namespace}/{}s", kind.to_lowercase()),
                &workload(kind, name, pod),
            )
            .ok();
    };
    let drawn_to_ci = crate::cases::prefers("dedicated", "gitlab-runner");
    apply("monitoring", "DaemonSet", "agent", &tolerate_all());
    apply("monitoring", "Deployment", "add-on", &tolerate_all().with_spec(drawn_to_ci));
    apply(
        "apps",
        "Deployment",
        "stray",
        &intruder().with_spec(json!({"nodeSelector": {"dedicated": "gitlab-runner"}})),
    );
    let scheduled = |selector: &str| {
        cluster.api.list(&format!("/api/v1/pods?labelSelector={selector}&fieldSelector=spec.nodeName!="))
    };
    eventually("the workloads to settle", || scheduled("app").len() == 6);
    // No kubelet does this.
    let manager = cluster.api.list("/api/v1/namespaces/gitlab-runner/pods?labelSelector=app%3Dgitlab-runner").remove(0);
    let path =
        format!("/api/v1/namespaces/gitlab-runner/pods/{}/status", manager["metadata"]["name"].as_str().unwrap());
    cluster.api.send("PATCH", &path, &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})).ok();

    // A job as this runner's config.toml makes it. It must get the dedicated node at every step.
    let mut jobs = 0;
    let mut run_job = || {
        jobs += 1;
        let name = format!("runner-2yuzdyea--project-158-concurrent-{jobs}-x");
        let pod = job()
            .named(&name)
            .with_spec(json!({"tolerations": [ci_toleration()], "nodeSelector": {"dedicated": "gitlab-runner"}}));
        let created = cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &pod).ok();
        assert_eq!(cluster.node_of("gitlab-runner", &name).as_deref(), Some("ci-1"));
        created
    };
    run_job();

    let drafted = cluster.runner_gate(&["init"]).expect(0, &["mode: audit", "so it is not reserved"]).stdout;
    assert!(!drafted.contains("do-not-print-me"));
    let pool = json!({
        "name": "ci", "runners": [{"namespace": "gitlab-runner", "serviceAccount": "gitlab-runner"}], "jobs": {"arch": "amd64"},
        "nodes": {"taints": ["dedicated=gitlab-runner:NoExecute"], "label": "dedicated=gitlab-runner", "placement": "require"},
    });
    assert_eq!(serde_saphyr::from_str::<Value>(&drafted).unwrap()["pools"], json!([pool]));

    cluster.write("policy.yaml", &drafted);
    cluster.runner_gate(&["scan"]).expect(2, &["not installed here; pass --policy"]);
    cluster
        .runner_gate(&["scan", "--policy=policy.yaml"])
        .expect(1, &["2 strays, 1 uninjected job", "In audit mode, 1 job was not injected"]);
    assert_eq!(
        findings(&cluster, &["--policy=policy.yaml"]),
        ["stray apps ci-1", "uninjected gitlab-runner ci-1", "stray monitoring ci-1"]
    );

    cluster.install();
    set_installed_policy(&cluster, &drafted);
    let server = Server::start(&cluster, &drafted, &["--scan-interval=300ms"]);
    cluster.runner_gate(&["doctor"]).expect(0, &["ci (audit)", "0 failures"]);
    assert!(!is_injected(&run_job()));
    server.wait_for_metric("runner_gate_scan_findings", &["stray"], 2.0);
    assert_eq!(
        server.metric("runner_gate_scan_findings", &["uninjected"]),
        0.0,
        "audit mode means to leave jobs alone"
    );

    for mode in ["warn", "enforce"] {
        let policy = drafted.replace("mode: audit", &format!("mode: {mode}"));
        set_installed_policy(&cluster, &policy);
        server.set_policy(&cluster, &policy);
        assert!(is_injected(&run_job()));
        assert_eq!(cluster.api.try_pod("apps", &intruder()).is_ok(), mode == "warn");
    }
    server.wait_for_metric("runner_gate_scan_findings", &["uninjected"], 2.0);
    eventually("an Event for each", || cluster.events("JobNotInjected").len() == 2);
    assert_eq!(
        (cluster.events("StrayPod").len(), server.process.log().matches("StrayPod").count()),
        (2, 2),
        "many scans, one report each"
    );

    // Enforcement evicts nothing. It shows when pods are next replaced.
    for pod in scheduled("app") {
        cluster
            .api
            .delete(&format!(
                "/api/v1/namespaces/{}/pods/{}",
                pod["metadata"]["namespace"].as_str().unwrap(),
                pod["metadata"]["name"].as_str().unwrap()
            ))
            .ok();
    }
    eventually("the manager, the add-on and the DaemonSet to come back", || scheduled("app").len() == 5);
    let refusal = wait_for("the stray's ReplicaSet to be refused", || {
        cluster.events("FailedCreate").into_iter().find(|event| event["metadata"]["namespace"] == "apps").ok_or(())
    });
    assert!(refusal["message"].as_str().unwrap().contains("are reserved for its CI jobs"), "{refusal}");
    let restarted = cluster.kubectl(&["-n", "apps", "rollout", "restart", "deployment/stray"]);
    assert!(
        String::from_utf8_lossy(&restarted.stderr)
            .contains("Warning: runner-gate: the pods of this Deployment will be rejected"),
        "{restarted:?}"
    );
    assert_eq!(findings(&cluster, &[]), ["uninjected gitlab-runner ci-1"; 2]);

    for index in 1..=2 {
        cluster
            .api
            .delete(&format!("/api/v1/namespaces/gitlab-runner/pods/runner-2yuzdyea--project-158-concurrent-{index}-x"))
            .ok();
    }
    cluster.runner_gate(&["scan"]).expect(0, &["no strays, and every job was injected"]);
    server.wait_for_metric("runner_gate_scan_findings", &[], 0.0);
}

#[test]
fn init_gives_each_runner_a_pool_and_guesses_from_the_nodes() {
    let group = node("group-1", "arm64", &["eks.amazonaws.com/nodegroup=builders"], &["workload=pipelines:NoSchedule"]);
    let cluster = shared::cluster_of(
        &[
            &general_nodes()[..],
            &[dedicated_node("ci-1"), group, node("db-1", "amd64", &[], &["workload=db:NoSchedule"])],
        ]
        .concat(),
    );
    cluster.runner_gate(&["init"]).expect(2, &["no GitLab Runner manager was found"]);
    add_runner(&cluster, "gitlab-runner", "[[runners]]\n[runners.kubernetes]\n");
    add_runner(
        &cluster,
        "gpu-runner",
        "[[runners]]\n[runners.kubernetes]\nnamespace = \"apps\"\nnode_tolerations = {\"workload=pipelines\" = \"\", workload = \"\"}\n",
    );

    let pools = cluster.runner_gate(&["init", "-o=json"]).json()["pools"].take();
    let summary =
        |pool: &Value| json!([pool["name"], pool["runners"][0]["jobNamespaces"], pool["nodes"], pool["jobs"]["arch"]]);
    let nodes =
        |taint: &str, label: &str, placement: &str| json!({"taints": [taint], "label": label, "placement": placement});
    assert_eq!(
        summary(&pools[0]),
        json!([
            "gitlab-runner",
            null,
            nodes("dedicated=gitlab-runner:NoExecute", "dedicated=gitlab-runner", "manual"),
            "amd64"
        ])
    );
    assert_eq!(
        summary(&pools[1]),
        json!([
            "gitlab-runner-2",
            ["apps"],
            nodes("workload=pipelines:NoSchedule", "eks.amazonaws.com/nodegroup=builders", "prefer"),
            "arm64"
        ])
    );
    cluster
        .runner_gate(&["init", "-n", "gitlab-runner"])
        .expect(0, &["Assumed that dedicated=gitlab-runner:NoExecute is meant for CI"]);

    cluster.add_account(&account("storage", "local-path-provisioner-service-account"));
    cluster
        .api
        .create_pod(
            "monitoring",
            &tolerate_all().with_spec(requiring(&[node_name_term("ci-1")])).with_spec(json!({"nodeName": "ci-1"})),
        )
        .ok();
    let exceptions = cluster.runner_gate(&["init", "-o=json"]).json()["exceptions"].take();
    assert_eq!(exceptions[0]["requester"], "system:serviceaccount:storage:local-path-provisioner-service-account");
    assert_eq!((&exceptions[1]["namespace"], &exceptions[2]), (&json!("monitoring"), &Value::Null));
}

#[test]
fn init_finds_the_runner_that_selects_nodes_which_it_does_not_tolerate() {
    let cluster = shared::cluster_of(&[&general_nodes()[..], &[dedicated_node("ci-1")]].concat());
    let plain = "[[runners]]\n[runners.kubernetes]\n";
    add_runner(&cluster, "gitlab-runner", RUNNER_TOML);
    add_runner(&cluster, "gpu-runner", &format!("{plain}node_selector = {{dedicated = \"gitlab-runner\"}}\n"));
    ["apps", "jenkins"].into_iter().for_each(|namespace| add_runner(&cluster, namespace, plain));

    let drafted = cluster.runner_gate(&["init"]).expect(0, &["Its jobs miss those nodes"]).stdout;
    let pools = serde_saphyr::from_str::<Value>(&drafted).unwrap()["pools"].take();
    let summary = |pool: &Value| json!([pool["name"], pool["runners"][0]["namespace"], pool["nodes"]["placement"]]);
    assert_eq!(
        pools.as_array().unwrap().iter().map(summary).collect::<Value>(),
        json!([
            ["unreserved", "apps", null],
            ["gitlab-runner-2", "gitlab-runner", "require"],
            ["gitlab-runner-3", "gpu-runner", "manual"]
        ])
    );
    cluster.write(
        "cured.yaml",
        &drafted.replace("placement: manual", "placement: prefer").replace("mode: audit", "mode: warn"),
    );
    let said = cluster.runner_gate(&["doctor", "--policy=cured.yaml"]).stdout;
    assert!(
        said.contains("gpu-runner/gitlab-runner would run as default on one of 1 node, if it has room: ci-1"),
        "{said}"
    );
}

#[test]
fn scanning_twenty_thousand_pods_stays_under_64_mib_and_changes_nothing() {
    let cluster = cluster();
    let pod = cluster.api.create_pod("gitlab-runner", &job().with_spec(json!({"nodeName": "general-amd64"}))).ok();
    cluster.etcd.store_copies(&pod, 19_999);

    let writes = || {
        let metrics = cluster.api.metrics();
        ["POST", "PUT", "PATCH", "APPLY", "DELETE"].map(|verb| {
            crate::support::metric(
                &metrics,
                "apiserver_request_total",
                &[r#"resource="pods""#, &format!("verb=\"{verb}\"")],
            )
        })
    };
    let before = writes();
    let mut command = std::process::Command::new(crate::support::binary());
    command.arg("scan").env("KUBECONFIG", cluster.kubeconfig()).stdout(std::process::Stdio::piped());
    let mut scan = crate::support::Process::spawn(&mut command, cluster.dir().join("scan.log"));
    // The table is larger than a pipe, so after its first byte the process is still there to be measured.
    let (mut stdout, mut table) = (scan.child.stdout.take().unwrap(), String::new());
    std::io::Read::read_exact(&mut stdout, &mut [0]).unwrap();
    let peak = scan.memory("VmHWM") >> 20;
    std::io::Read::read_to_string(&mut stdout, &mut table).unwrap();

    println!("peak memory was {peak} MiB");
    assert!(table.contains("Scanned 20000 pods: 0 strays, 20000 uninjected jobs.") && peak < 64);
    assert_eq!((scan.wait_for_exit().code(), scan.log(), writes()), (Some(1), String::new(), before));
}
