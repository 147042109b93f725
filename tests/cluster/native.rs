//! Injection inside the API server: by `injectNatively`, and by an export. These take Kubernetes 1.34 or later.

use serde_json::{Value, json};

use crate::adoption::add_runner;
use crate::cases::policy;
use crate::ledger::{QUICKLY, stored};
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, eventually, free_port, repository, run_in};

pub const RECEIPT: &str = "runner-gate/injected-natively";

pub fn bare_cluster() -> Cluster {
    let cluster = Cluster::start(&Cluster::MUTATING_POLICY_FLAGS);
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

fn wait_for_account(cluster: &Cluster, account: &str) {
    eventually(account, || next_job(cluster)["spec"]["serviceAccountName"] == account);
}

#[test]
fn a_job_shows_once_with_the_webhook_up_and_is_injected_with_it_dead() {
    let cluster = bare_cluster();
    let policy = install(&cluster);
    let mut server = Server::start(&cluster, &policy, &[QUICKLY]);
    cluster.wait_for_mutating_policies();
    cluster.runner_gate(&["doctor"]).expect(0, &["ok      native injection: on, and current"]);

    let with_webhook = cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &job()).ok();
    assert!(with_webhook["metadata"]["annotations"][RECEIPT].is_null());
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

    let crowded = job().with(json!({"metadata": {"annotations": {"notes": "é".repeat((256 << 9) - 100)}}}));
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
    let name = create(2, placed);
    let binding = json!({"metadata": {"name": name}, "target": {"name": "ci-arm"}});
    cluster.api.send("POST", &format!("/api/v1/namespaces/gitlab-runner/pods/{name}/binding"), &binding).ok();
    cluster.runner_gate(&["scan"]).expect(1, &[&name, "1 uninjected job"]);
    cluster.runner_gate(&["explain", &name]).expect(1, &["helper image is for amd64, and node ci-arm is arm64"]);
    cluster.runner_gate(&["doctor"]).expect(1, &["FAIL    runners: without the webhook", "could land on ci-arm"]);
}

#[test]
fn stale_rules_are_withdrawn() {
    let cluster = bare_cluster();
    let policy = install(&cluster);
    let server = Server::start(&cluster, &policy, &[]);
    let wait_for_policies =
        |count: usize| eventually("the policies", || cluster.api.list(Cluster::MUTATING_POLICIES).len() == count);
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
    cluster.runner_gate(&["doctor"]).expect(1, &["runner-gate-account has no binding"]);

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
        let exported = run_in(cluster.dir(), &["export", "--policy=policy.json", "--api-version=v1beta1"], b"");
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
