//! Injection inside the API server: by `injectNatively`, and by an export. These take Kubernetes 1.34 or later.

use serde_json::{Value, json};

use crate::adoption::add_runner;
use crate::cases::policy;
use crate::ledger::{QUICKLY, stored};
use crate::shared::{self, Shared};
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, eventually, free_port, repository, run_in};

pub const NATIVE_RECORD: &str = "runner-gate/injected-natively";

pub fn bare_cluster() -> Shared {
    let cluster = shared::empty_with_mutating_policies();
    add_nodes_and_accounts(&cluster, &nodes());
    cluster
}

/// Returns the chart's policy.
pub fn install(cluster: &Cluster) -> String {
    cluster.install_chart(&repository().join("manifests/chart"), "policy.injectNatively=true")
}

fn next_job(cluster: &Cluster) -> Value {
    cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &job()).ok()
}

/// For a moment after an account is deleted, jobs may still be given it and refused.
fn wait_for_account(cluster: &Cluster, account: &str) {
    let runner = cluster.api.acting_as(RUNNER);
    eventually(account, || runner.try_pod("gitlab-runner", &job()).body["spec"]["serviceAccountName"] == account);
}

#[test]
fn a_job_shows_once_with_the_webhook_up_and_is_injected_with_it_dead() {
    let cluster = bare_cluster();
    let policy = install(&cluster);
    let mut server = Server::start(&cluster, &policy, &[QUICKLY]);
    cluster.wait_for_mutating_policies();
    cluster.runner_gate(&["doctor"]).expect(0, &["ok      native injection: on, and current"]);

    let with_webhook = cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &job()).ok();
    assert_eq!(server.metric("runner_gate_reviews_total", &["patched"]), 0.0, "the webhook patched it too");
    eventually("the ledger", || stored(&cluster)["lines"][0]["seen"]["count"] == 1);
    let [line] = &server.audit_of(JOB_NAME)[..] else { panic!("{}", server.audit_text()) };
    assert!(line["message"].as_str().unwrap().ends_with("service account ci-job"), "{line}");
    assert_eq!(server.metric("runner_gate_decisions_total", &[]), 1.0);
    cluster.runner_gate(&["report"]).expect(1, &["project 158: 1 job", "ci-job replaces default"]);

    server.process.kill();
    cluster.api.delete(&format!("/api/v1/namespaces/gitlab-runner/pods/{JOB_NAME}")).ok();
    let alone = next_job(&cluster);
    for field in ["serviceAccountName", "nodeSelector", "affinity", "tolerations"] {
        assert_eq!(alone["spec"][field], with_webhook["spec"][field]);
    }
    cluster.api.delete("/api/v1/namespaces/gitlab-runner/serviceaccounts/ci-job").ok();
    wait_for_account(&cluster, "default");
    assert!(is_injected(&next_job(&cluster)));
    cluster.add_account(&account("gitlab-runner", "ci-job"));
    wait_for_account(&cluster, "ci-job");

    let crowded = job().with(json!({"metadata": {"annotations": {"notes": "é".repeat((256 << 9) - 280)}}}));
    assert!(!is_injected(&cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &crowded).ok()));

    cluster.helm(&["uninstall", "runner-gate"]);
    eventually("injection to end", || !is_injected(&next_job(&cluster)));
}

#[test]
fn a_job_that_only_the_webhook_could_finish_is_not_reported_well() {
    let cluster = bare_cluster();
    cluster.add_node(&node("ci-arm", "arm64", &["dedicated=gitlab-runner"], &["dedicated=gitlab-runner:NoExecute"]));
    let mut server = Server::start(&cluster, &install(&cluster), &[]);
    add_runner(&cluster, "gitlab-runner", RUNNER_TOML);
    cluster.wait_for_mutating_policies();
    let create = |index: u32, spec: Value| {
        let name = format!("runner-a-project-1-concurrent-{index}-x");
        cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &job().named(&name).with_spec(spec)).ok();
        name
    };
    let placed = json!({"nodeSelector": {"dedicated": "gitlab-runner"}});
    create(0, placed.clone());
    assert!(cluster.runner_gate(&["doctor"]).stdout.contains("ok      runners: the next job"));

    server.process.kill();
    create(1, json!({}));
    cluster.runner_gate(&["scan"]).expect(0, &["every job was injected"]);
    let selected = create(3, placed);
    cluster.runner_gate(&["scan"]).expect(0, &["every job was injected"]);
    let stored = cluster.api.get(&format!("/api/v1/namespaces/gitlab-runner/pods/{selected}")).ok();
    assert_eq!(stored["spec"]["nodeSelector"]["kubernetes.io/arch"], "amd64");
    assert!(cluster.runner_gate(&["doctor"]).stdout.contains("ok      runners: without the webhook, the next job"));

    let name = create(2, requiring(&[term("dedicated", "Exists", &[])]));
    let binding = json!({"metadata": {"name": name}, "target": {"name": "ci-arm"}});
    cluster.api.send("POST", &format!("/api/v1/namespaces/gitlab-runner/pods/{name}/binding"), &binding).ok();
    cluster.runner_gate(&["scan"]).expect(1, &[&name, "1 uninjected job"]);
    cluster
        .runner_gate(&["explain", &name])
        .expect(1, &["node ci-arm", "helper image is for amd64, and its node is arm64"]);
    let terms = "affinity.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms";
    let toml = format!(
        "[[runners]]\n[[runners.kubernetes.{terms}]]\nmatch_expressions = [{{key = 'dedicated', operator = 'Exists'}}]\n"
    );
    let config = json!({"data": {"config.template.toml": toml.replace("[[runners]]", "[[runners]]\nkubernetes.namespace = 'gitlab-runner'")}});
    cluster.api.send("PATCH", "/api/v1/namespaces/gitlab-runner/configmaps/gitlab-runner", &config).ok();
    cluster.runner_gate(&["doctor"]).expect(1, &["FAIL    runners: without the webhook", "would stay Pending"]);
}

#[test]
fn stale_rules_are_withdrawn() {
    let cluster = bare_cluster();
    let policy = install(&cluster);
    let server = Server::start(&cluster, &policy, &[]);
    let wait_for_policies =
        |count: usize| eventually("the policies", || cluster.api.list(Cluster::MUTATING_POLICIES).len() == count);
    wait_for_policies(2);

    cluster.api.delete(&format!("{}/runner-gate-inject", Cluster::MUTATING_POLICIES)).ok();
    wait_for_policies(2);
    cluster.api.delete(&format!("{}/runner-gate-inject", Cluster::MUTATING_BINDINGS)).ok();
    server.wait_for_log("its binding does not exist");
    install(&cluster);
    wait_for_policies(2);
    let audit = policy.replace("mode: enforce", "mode: audit");
    let mut dissenter = Server::spawn(&cluster, &audit, free_port(), &[]);
    wait_for_policies(0);
    server.wait_for_metric("runner_gate_rules_unpublished", &["injection"], 1.0);
    dissenter.process.kill();
    wait_for_policies(2);

    server.set_policy(&cluster, &audit);
    assert!(!is_injected(&next_job(&cluster)));
    server.set_policy(&cluster, &policy);
    cluster.api.delete(&format!("{}/runner-gate-account", Cluster::MUTATING_BINDINGS)).ok();
    cluster.runner_gate(&["doctor"]).expect(1, &["the binding runner-gate-account is missing"]);

    // The API server's list of accounts must not have frozen while no policy used it.
    install(&cluster);
    drop(server);
    wait_for_account(&cluster, "ci-job");
    cluster.api.delete("/api/v1/namespaces/gitlab-runner/serviceaccounts/ci-job").ok();
    wait_for_account(&cluster, "default");
}

#[test]
fn an_export_injects_and_guards_in_each_mode_with_no_server() {
    let cluster = bare_cluster();
    let apply = |mode: &str| {
        let runners = json!([{"namespace": "gitlab-runner", "serviceAccount": "*", "jobNamespaces": ["gitlab-runner", "no", "1e3"]}]);
        cluster.write("policy.json", &policy(json!({"runners": runners})).with(json!({"mode": mode})).to_string());
        let exported = run_in(cluster.dir(), &["export", "--policy=policy.json", "--kubeconfig=admin.kubeconfig"], b"");
        cluster.write("export.yaml", &exported.expect(0, &[]).stdout);
        cluster.kubectl_ok(&["apply", "--server-side", "-f", "export.yaml"]);
    };
    cluster.write("intruder.json", &intruder().to_string());
    let intrude = || {
        let output = cluster.kubectl(&["-n", "apps", "create", "--dry-run=server", "-f", "intruder.json"]);
        (output.status.success(), String::from_utf8_lossy(&output.stderr).contains("names its taint"))
    };
    // Names that YAML would take for other types.
    ["no", "1e3"].into_iter().for_each(|namespace| cluster.add_account(&account(namespace, "ci-job")));
    add_runner(&cluster, "gitlab-runner", "[[runners]]\n[runners.kubernetes]\n");
    for (mode, account, admitted_and_told) in
        [("enforce", "ci-job", (false, true)), ("audit", "default", (true, false)), ("warn", "ci-job", (true, true))]
    {
        apply(mode);
        eventually(mode, || intrude() == admitted_and_told);
        wait_for_account(&cluster, account);
        eventually(mode, || is_injected(&next_job(&cluster)) == (mode != "audit"));
        let said = cluster.runner_gate(&["doctor", "--policy=policy.json"]).stdout;
        assert!(said.contains("ok      export: what is installed matches") && !said.contains("registered"), "{said}");
    }
    cluster.runner_gate(&["doctor", "--policy=policy.json"]).expect(0, &["would run as ci-job"]);
    cluster.write("other.json", &policy(json!({})).to_string());
    cluster
        .runner_gate(&["doctor", "--policy=other.json"])
        .expect(1, &["runner-gate-export-inject differs from the policy"]);
    assert!(cluster.runner_gate(&["doctor"]).expect(2, &[]).stdout.contains("pass --policy FILE"));
}

#[test]
fn an_export_prints_nothing_for_a_cluster_that_cannot_take_it() {
    let cluster = crate::shared::empty();
    cluster.write("policy.json", &policy(json!({})).to_string());
    assert_eq!(cluster.runner_gate(&["export", "--policy=policy.json"]).expect(2, &["does not serve"]).stdout, "");
}

#[test]
fn accounts_are_looked_up_by_name_and_many_projects_are_left_to_the_webhook() {
    let cluster = bare_cluster();
    let chart = repository().join("manifests/chart");
    for (projects, account, bindings) in [(2, "deployer", 4), (51, "default", 2)] {
        let listed: Value =
            (0..projects).map(|index| json!({"id": 158 + index * 1_000_000, "serviceAccount": "deployer"})).collect();
        let wanted = policy(json!({"jobs": {"projects": listed}})).with(json!({"injectNatively": true}));
        let values = cluster.write("values.json", &json!({"policy": wanted}).to_string());
        cluster.install_chart_with(&chart, &[&format!("--values={}", values.display())]);
        let mut server = Server::start(&cluster, &wanted.to_string(), &[]);
        eventually("native injection", || {
            cluster.runner_gate(&["doctor"]).stdout.contains("native injection: on, and current")
        });
        server.process.signal("INT");
        server.process.wait_for_exit();
        cluster.wait_for_mutating_policies();
        wait_for_account(&cluster, account);
        let of_another = job().named("runner-a-project-7-concurrent-0-x");
        assert_eq!(
            cluster.api.acting_as(RUNNER).try_pod("gitlab-runner", &of_another).ok()["spec"]["serviceAccountName"],
            "ci-job"
        );
        let stored = cluster.api.list(Cluster::MUTATING_BINDINGS);
        assert!(stored.len() == bindings && stored.iter().all(|it| it["spec"]["paramRef"]["selector"].is_null()));
    }
    let warned = run_in(cluster.dir(), &["check", "--policy=values.json"], b"").expect(0, &[]).stderr;
    assert!(warned.contains("over 50 projects"), "{warned}");
    run_in(cluster.dir(), &["export", "--policy=values.json"], b"").expect(1, &["# - With over 50 projects"]);
}
