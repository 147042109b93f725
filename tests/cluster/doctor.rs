//! `runner-gate doctor` finds each fault, and advice alone does not fail it.

use serde_json::{Value, json};

use crate::adoption::{add_runner, add_runner_without_rights, set_installed_policy};
use crate::cases::policy;
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, eventually, run_in, shipped_policy};

/// The checks that fail. Each must come with a remedy.
fn failing(cluster: &Cluster) -> Vec<String> {
    let ran = cluster.runner_gate(&["doctor", "-o=json"]);
    let checks = ran.json()["checks"].as_array().unwrap().clone();
    assert!(checks.iter().all(|check| check["status"] == "ok" || check["remedy"].is_string()), "{checks:#?}");
    let failing: Vec<String> = checks
        .iter()
        .filter(|check| check["status"] == "fail")
        .map(|check| check["check"].as_str().unwrap().to_owned())
        .collect();
    assert_eq!(ran.code, i32::from(!failing.is_empty()));
    failing
}

#[test]
fn faults_of_the_installation() {
    let cluster = shared::cluster();
    assert_eq!(failing(&cluster), ["reachable", "certificate"]);
    let server = Server::start(&cluster, &shipped_policy(), &[]);
    cluster.runner_gate(&["doctor"]).expect(
        0,
        &["ok      reachable", "trusted, and valid until", "they follow the policy", "backstop: current, and idle"],
    );

    let with_backstop = policy(json!({})).with(json!({"backstop": true})).to_string();
    set_installed_policy(&cluster, &with_backstop);
    cluster.runner_gate(&["doctor"]).expect(1, &["FAIL    backstop: it is lifted"]);
    server.set_policy(&cluster, &with_backstop);
    set_installed_policy(&cluster, &shipped_policy());
    cluster
        .runner_gate(&["doctor"])
        .expect(1, &["FAIL    backstop: it is not current", "runner-gate suspend rejections"]);
    set_installed_policy(&cluster, &with_backstop);
    cluster.runner_gate(&["doctor"]).expect(0, &["backstop: on, and current"]);
    set_installed_policy(&cluster, "version: 1\npols: []\n");
    cluster.runner_gate(&["doctor"]).expect(1, &["policy.yaml:2: unknown key", "new ones cannot start"]);
    set_installed_policy(&cluster, &with_backstop);

    cluster.runner_gate(&["doctor", "--name=other"]).expect(1, &["other is not installed"]);

    cluster.add_account(&account("runner-gate", "default"));
    let labels = json!({"app.kubernetes.io/name": "runner-gate", "app.kubernetes.io/instance": "runner-gate"});
    let deployment = cluster.api.get("/apis/apps/v1/namespaces/runner-gate/deployments/runner-gate").ok();
    let replica =
        json!({"metadata": {"name": "replica", "labels": labels}, "spec": deployment["spec"]["template"]["spec"]});
    cluster.api.create_pod("runner-gate", &replica).ok();
    let crashing = json!({
        "status": {"containerStatuses": [{"name": "runner-gate", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]},
    });
    cluster.api.send("PATCH", "/api/v1/namespaces/runner-gate/pods/replica/status", &crashing).ok();
    cluster.runner_gate(&["doctor"]).expect(1, &["FAIL    replicas: pod replica does not stay up: CrashLoopBackOff"]);
    let without_guard = json!({"webhooks": [{"name": "guard.runner-gate.internal", "$patch": "delete"}]});
    cluster.api.send("PATCH", Cluster::VALIDATING, &without_guard).ok();
    cluster.runner_gate(&["doctor"]).expect(1, &["a webhook is missing from the configurations: guard"]);

    drop(server);
    cluster
        .runner_gate(&["doctor"])
        .expect(1, &["FAIL    reachable: the API server cannot reach /mutate and /validate", "hostNetwork"]);
    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    cluster
        .api
        .send(
            "PATCH",
            Cluster::SECRET,
            &json!({"stringData": {"tls.crt": stranger.cert.pem(), "tls.key": stranger.signing_key.serialize_pem()}}),
        )
        .ok();
    cluster.runner_gate(&["doctor"]).expect(1, &["caBundle does not hold the CA that signed it"]);

    let nobody = cluster.kubeconfig_of("apps", "default");
    run_in(cluster.dir(), &["doctor", "--kubeconfig", nobody.to_str().unwrap()], b"")
        .expect(2, &["a missing RBAC right", "cannot list resource"]);
    cluster.api.delete(Cluster::MUTATING).ok();
    cluster.runner_gate(&["doctor"]).expect(1, &["only runner-gate exists of the two"]);
    cluster.api.delete(Cluster::VALIDATING).ok();
    cluster.runner_gate(&["doctor"]).expect(1, &["runner-gate is not installed", "manifests/install.yaml"]);
}

#[test]
fn faults_of_the_cluster() {
    let cluster = shared::cluster();
    let server = Server::start(&cluster, &shipped_policy(), &[]);
    let under = |pool: Value| {
        cluster.write("preview.json", &policy(pool).to_string());
        cluster.runner_gate(&["doctor", "--policy=preview.json"])
    };
    add_runner(&cluster, "gitlab-runner", RUNNER_TOML);
    under(json!({"jobs": {"serviceAccount": "gitlab-runner"}}))
        .expect(0, &["advice  runners: the jobs of runner gitlab-runner/gitlab-runner get the manager's own"]);
    under(json!({"nodes": {"taints": ["later:NoSchedule"], "label": "pool=later", "placement": "require"}}))
        .expect(0, &["has no node now"]);
    under(json!({"jobs": {"serviceAccount": "absent"}}))
        .expect(1, &["kubectl create serviceaccount absent -n gitlab-runner"]);
    under(json!({"jobs": {"arch": "s390x"}})).expect(1, &["no s390x node is open to the jobs"]);
    assert_eq!(failing(&cluster), [""; 0]);

    cluster.add_node(&node("no-label", "amd64", &[], &["dedicated=gitlab-runner:NoExecute"]));
    cluster.add_node(&node("no-taint", "amd64", &["dedicated=gitlab-runner"], &[]));
    add_runner(&cluster, "gpu-runner", "[[runners]]\n[runners.kubernetes]\nnamespace = \"apps\"\n");

    // Jobs that went wrong while the webhook was away.
    drop(server);
    let failed_job = |index: u32, node: &str, state: Value| {
        let name = format!("runner-a-project-1-concurrent-{index}-x");
        cluster.api.create_pod("gitlab-runner", &job().named(&name).with_spec(json!({"nodeName": node}))).ok();
        let phase = if state["terminated"].is_object() { "Failed" } else { "Pending" };
        let containers = json!([{"name": "init-permissions", "state": state}]);
        let status = json!({"status": {"phase": phase, "initContainerStatuses": containers}});
        cluster.api.send("PATCH", &format!("/api/v1/namespaces/gitlab-runner/pods/{name}/status"), &status).ok();
    };
    let unpigz = "failed to register layer: fork/exec /usr/bin/unpigz: no such file or directory";
    failed_job(0, "general-amd64", json!({"waiting": {"reason": "ErrImagePull", "message": unpigz}}));
    failed_job(1, "general-arm64", json!({"terminated": {"reason": "Error", "exitCode": 255}}));
    failed_job(2, "ci-1", json!({"terminated": {"reason": "Error", "exitCode": 1}}));
    failed_job(3, "ci-2", json!({"waiting": {"reason": "PodInitializing"}}));
    let about_a_deleted_job = json!({
        "metadata": {"name": "e"}, "type": "Warning", "message": unpigz, "source": {"host": "general-amd64"},
        "involvedObject": {"kind": "Pod", "namespace": "gitlab-runner", "name": "runner-a-project-1-concurrent-9-x"},
    });
    cluster.api.send("POST", "/api/v1/namespaces/gitlab-runner/events", &about_a_deleted_job).ok();

    let neighbour = json!({"metadata": {"name": "leftover"}, "webhooks": [{
        "name": "pods.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
        "clientConfig": {"service": {"namespace": "apps", "name": "gone"}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["pods"]}],
    }]});
    cluster.api.send("POST", "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", &neighbour).ok();

    let ran = cluster.runner_gate(&["doctor"]).expect(
        1,
        &[
            "lack its label: no-label",
            "lack its taint: no-taint",
            "- {namespace: gpu-runner, serviceAccount: gitlab-runner, jobNamespaces: [\"apps\"]}",
            "pods.example.com fails closed on pods, and its Service apps/gone has no ready endpoint",
            "FAIL    failed jobs: 1 job waiting. The node cannot unpack images",
            "FAIL    failed jobs: 1 job failed (gitlab-runner/runner-a-project-1-concurrent-9-x, on general-amd64)",
            "Install pigz on the node",
            "FAIL    failed jobs: 1 job failed (gitlab-runner/runner-a-project-1-concurrent-1-x, on general-arm64)",
            "is for another architecture than the node (exec format error)",
            "advice  failed jobs: 1 job failed (gitlab-runner/runner-a-project-1-concurrent-2-x, on ci-1): The pod does not",
        ],
    );
    assert!(!ran.stdout.contains("on ci-2") && !ran.stdout.contains("do-not-print-me"), "{ran:?}");

    cluster
        .api
        .send(
            "POST",
            "/api/v1/namespaces/apps/services",
            &json!({"metadata": {"name": "gone"}, "spec": {"ports": [{"port": 443}]}}),
        )
        .ok();
    assert!(failing(&cluster).contains(&"other webhooks".to_owned()));
    let slice = json!({
        "metadata": {"name": "gone", "labels": {"kubernetes.io/service-name": "gone"}}, "addressType": "FQDN",
        "endpoints": [{"addresses": ["pod.example.com"]}],
    });
    cluster.api.send("POST", "/apis/discovery.k8s.io/v1/namespaces/apps/endpointslices", &slice).ok();
    eventually("the endpoint to count", || !cluster.runner_gate(&["doctor"]).stdout.contains("no ready endpoint"));

    // It accepts connections, and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let client = json!({"service": null, "url": format!("https://{}", silent.local_addr().unwrap())});
    let hung = json!({"webhooks": [{"name": "pods.example.com", "timeoutSeconds": 1, "clientConfig": client}]});
    cluster
        .api
        .send("PATCH", "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/leftover", &hung)
        .ok();
    let line = "FAIL    other webhooks: The admission webhook pods.example.com did not answer in time";
    eventually(line, || cluster.runner_gate(&["doctor"]).stdout.contains(line));
}

#[test]
fn it_tries_each_runners_next_job() {
    let in_a_group = node("group-1", "amd64", &["karpenter.sh/nodepool=ci"], &["dedicated=gitlab-runner:NoExecute"]);
    let cluster = shared::cluster_of(&[general_nodes()[1].clone(), in_a_group]);
    let server = Server::start(&cluster, &shipped_policy(), &[]);
    let under = |policy: Value, says: &[&str]| {
        cluster.write("preview.json", &policy.to_string());
        cluster.runner_gate(&["doctor", "--policy=preview.json"]).expect(1, says).stdout
    };
    add_runner_without_rights(
        &cluster,
        "gitlab-runner",
        "[[runners]]\n[runners.kubernetes]\nservice_account_overwrite_allowed = \".*\"\n",
    );
    let said = under(
        policy(json!({})),
        &[
            "FAIL    rights: account gitlab-runner/gitlab-runner of runner gitlab-runner cannot create pods",
            "would fail: its manager lacks rights",
            "advice  runners: the jobs of runner gitlab-runner/gitlab-runner may name the manager's own account",
            "Add the label dedicated=gitlab-runner to the template of their node group",
        ],
    );
    assert!(!said.contains("kubectl label") && !said.contains("would run"), "{said}");
    let manager = json!({"kind": "ServiceAccount", "namespace": "gitlab-runner", "name": "gitlab-runner"});
    cluster.bind_role("cluster-admin", manager);
    eventually("the rights", || under(policy(json!({})), &[]).contains("would run as ci-job on one of 1 node"));
    let projects = json!([{"id": 7, "serviceAccount": "deployer"}]);
    under(policy(json!({"jobs": {"projects": projects}})), &["FAIL    runners: the jobs", "voids jobs.projects"]);
    assert!(!under(policy(json!({"jobs": {"allowedAccounts": []}})), &[]).contains("manager's own"));
    let labelled = json!([{"namespace": "gitlab-runner", "serviceAccount": "*", "podLabels": {"tier": "big"}}]);
    assert!(!under(policy(json!({"runners": labelled})), &["the podLabels of no entry"]).contains("Add this under"));
    under(policy(json!({"mode": "audit"})), &["could land on general-arm64, where its helper image cannot run"]);
    under(policy(json!({"nodes": {"placement": "manual"}})), &["FAIL    runners: the next job", "would stay Pending"]);

    let waiting =
        cluster.api.create_pod("gitlab-runner", &job().with_spec(json!({"nodeSelector": {"zone": "z"}}))).ok();
    let is_reported = || cluster.runner_gate(&["doctor"]).stdout.contains("Pending for over a minute");
    assert!(!is_reported());
    cluster.etcd.store_copies(&waiting.with(json!({"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}})), 1);
    eventually("the old job", is_reported);
    cluster
        .runner_gate(&["doctor"])
        .expect(1, &["Pending for over a minute: 2 jobs waiting, because no node has zone=z"]);

    drop(server);
    cluster.runner_gate(&["doctor"]).expect(1, &["FAIL    runners: without the webhook", "land on general-arm64"]);
}

/// The live suite shows that a real runner's jobs fail in just these cases.
#[test]
fn it_asks_for_the_rights_without_which_jobs_fail() {
    let cluster = shared::cluster();
    let least =
        ["create pods", "get pods", "create pods/attach", "create pods/exec", "create secrets", "update secrets"];
    let with_account = "service_account = \"ci-job\"\n";
    let checking = format!("{with_account}resource_availability_check_max_attempts = 5\n");
    for (namespace, setting, lacking, line) in [
        ("apps", "", "", "account apps/gitlab-runner of runner gitlab-runner cannot delete pods"),
        ("jenkins", "", "create pods/attach", "cannot create pods/attach in jenkins, so every job fails"),
        ("monitoring", &checking, "", "cannot get serviceaccounts in monitoring, so every job fails"),
        ("gpu-runner", with_account, "", "account gpu-runner/gitlab-runner of runner gitlab-runner cannot delete pods"),
        ("arc-runners", "pod_disruption_budget = true", "", "cannot create poddisruptionbudgets.policy in arc-runners"),
    ] {
        add_runner_without_rights(&cluster, namespace, &format!("[[runners]]\n[runners.kubernetes]\n{setting}"));
        let rights = least.iter().filter(|right| **right != lacking).map(|right| right.split_once(' ').unwrap());
        let rules: Value = rights
            .map(|(verb, resource)| json!({"apiGroups": [""], "verbs": [verb], "resources": [resource]}))
            .collect();
        let role = json!({"metadata": {"name": namespace}, "rules": rules});
        cluster.api.send("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", &role).ok();
        cluster
            .bind_role(namespace, json!({"kind": "ServiceAccount", "namespace": namespace, "name": "gitlab-runner"}));
        eventually(line, || cluster.runner_gate(&["doctor", "-o=json"]).stdout.contains(line));
    }
}

#[test]
fn it_says_that_the_next_job_would_run_only_if_it_would() {
    let mut cluster = shared::cluster();
    let _server = Server::start(&cluster, &shipped_policy(), &[]);
    add_runner(&cluster, "gitlab-runner", "[[runners]]\n[runners.kubernetes]\nprivileged = true\n");
    let foresees = |cluster: &Cluster, words: &str| {
        eventually(words, || {
            let said = cluster.runner_gate(&["doctor"]).stdout;
            said.contains(words) && said.contains("would run") == words.contains("would run")
        });
    };
    foresees(&cluster, "would run");
    cluster.kubectl_ok(&["label", "namespace", "gitlab-runner", "pod-security.kubernetes.io/enforce=baseline"]);
    foresees(&cluster, "would be refused: violates PodSecurity");
    cluster.kubectl_ok(&["label", "namespace", "gitlab-runner", "pod-security.kubernetes.io/enforce-"]);

    cluster.kubectl_ok(&["-n=gitlab-runner", "create", "quota", "full", "--hard=pods=0"]);
    let full = json!({"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}});
    cluster.api.send("PATCH", "/api/v1/namespaces/gitlab-runner/resourcequotas/full/status", &full).ok();
    foresees(&cluster, "would be refused: exceeded quota");

    // No kubelet starts the manager's pod.
    cluster.start_controllers();
    foresees(&cluster, "its manager has 0 of 1 replicas ready");
    cluster.kubectl_ok(&["-n=gitlab-runner", "scale", "deployment/gitlab-runner", "--replicas=0"]);
    foresees(&cluster, "its manager is scaled to 0 replicas");
}

#[test]
fn what_repeats_is_grouped() {
    let cluster = shared::cluster();
    for team in (0..50).map(|number| format!("team-{number}")) {
        cluster.add_account(&account(&team, "default"));
        add_runner_without_rights(&cluster, &team, "[[runners]]\n[runners.kubernetes]\nprivileged = true\n");
    }
    let said = cluster.runner_gate(&["doctor"]).expect(1, &["and 47 more like these, for team-"]).stdout;
    assert!(said.len() < 15_000, "{said}");
    let checks = cluster.runner_gate(&["doctor", "-o=json"]).json()["checks"].take();
    assert_eq!(checks.as_array().unwrap().iter().filter(|line| line["check"] == "rights").count(), 50);
}
