//! The demo that `scripts/demo.sh` runs: real `kubectl` against a real control plane.

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::stdin;
use std::process::ExitCode;
use std::time::Instant;

use serde_json::{Value, json};
use support::fixtures::{self, JOB_NAME, Merge, RUNNER};
use support::{Cluster, Server, eventually, shipped_policy};

const COLUMNS: &str = concat!(
    "custom-columns=ACCOUNT:.spec.serviceAccountName,SELECTOR:.spec.nodeSelector,",
    r#"TOLERATES:.spec.tolerations[?(@.key=="dedicated")].value,NODE:.spec.nodeName"#
);

fn main() -> ExitCode {
    let keep = match std::env::args().nth(1).as_deref() {
        None => false,
        Some("--keep") => true,
        Some(_) => {
            eprintln!("usage: scripts/demo.sh [--keep]");
            return ExitCode::from(2);
        }
    };
    heading("Starting etcd, the API server, the controller manager and the scheduler on loopback");
    let cluster = start_cluster();
    kubectl(&cluster, &["get", "nodes", "-L", "kubernetes.io/arch,dedicated"]);

    heading("A job pod, before runner-gate");
    show_job(&cluster);

    heading("Applying manifests/install.yaml, and running the server under its own account's rights");
    cluster.install();
    let server = Server::start(&cluster, &shipped_policy(), &["--ledger-interval=1s"]);

    heading("The same job pod, after");
    assert_eq!(show_job(&cluster).as_deref(), Some("ci-1"));

    heading("An nginx pod that tolerates the dedicated node's taint");
    assert!(!try_pod(&cluster, "nginx", fixtures::intruder()));

    heading("The same pod in audit mode");
    set_mode(&cluster, &server, "audit");
    assert!(try_pod(&cluster, "nginx-audited", fixtures::intruder()));
    println!("\nThe server's audit log says:");
    server.audit_of("nginx-audited");
    server.audit_text().lines().filter(|line| line.contains("nginx-audited")).for_each(|line| println!("{line}"));

    heading("What enforcing would do, from the ledger that the server keeps");
    eventually("the ledger", || cluster.api.get(Cluster::LEDGER).body.to_string().contains("nginx-audited"));
    println!("$ runner-gate report\n{}", cluster.runner_gate(&["report"]).expect(1, &["not safe"]).stdout);
    set_mode(&cluster, &server, "enforce");

    heading("The webhook hangs (SIGSTOP)");
    server.process.signal("STOP");
    timed("A job pod is admitted, uninjected, after", || create_job(&cluster));
    timed("A bystander never calls the webhook, and is admitted after", || {
        assert!(try_pod(&cluster, "bystander", fixtures::nginx()))
    });
    server.process.signal("CONT");

    if keep {
        heading("The cluster is up, in enforce mode. Press Enter to stop it.");
        println!("export KUBECONFIG={}", cluster.kubeconfig().display());
        println!("The policy, reloaded when you save it: {}", server.mount.path("policy.yaml").display());
        println!("The audit log: {}", server.mount.path("audit.log").display());
        // With no terminal to wait on, stay up until killed.
        if stdin().read_line(&mut String::new()).unwrap_or(0) == 0 {
            loop {
                std::thread::park();
            }
        }
    }
    heading("Stopping the cluster and removing its files");
    ExitCode::SUCCESS
}

/// With no kubelet to copy the ConfigMap to the server's file, this changes both.
fn set_mode(cluster: &Cluster, server: &Server, mode: &str) {
    let policy = shipped_policy().replace("mode: enforce", &format!("mode: {mode}"));
    let path = "/api/v1/namespaces/runner-gate/configmaps/runner-gate-policy";
    cluster.api.send("PATCH", path, &json!({"data": {"policy.yaml": policy}})).ok();
    server.set_policy(cluster, &policy);
}

fn start_cluster() -> Cluster {
    let mut cluster = Cluster::start(&[]);
    cluster.start_controllers();
    for node in [fixtures::dedicated_node("ci-1")].iter().chain(&fixtures::general_nodes()) {
        cluster.add_node(node);
    }
    for (namespace, name) in [
        ("default", "default"),
        ("gitlab-runner", "default"),
        ("gitlab-runner", "gitlab-runner"),
        ("gitlab-runner", "ci-job"),
    ] {
        cluster.add_account(&fixtures::account(namespace, name));
    }
    cluster.kubectl_ok(&["-n", "gitlab-runner", "create", "role", "runner", "--verb=create", "--resource=pods"]);
    cluster.kubectl_ok(&["-n", "gitlab-runner", "create", "rolebinding", "runner", "--role=runner", "--user", RUNNER]);
    cluster.write("job.json", &fixtures::job().to_string());
    cluster
}

fn create_job(cluster: &Cluster) {
    assert!(kubectl(cluster, &["-n", "gitlab-runner", "--as", RUNNER, "create", "-f", "job.json"]));
}

/// Returns the node that the job got.
fn show_job(cluster: &Cluster) -> Option<String> {
    create_job(cluster);
    let node = cluster.node_of("gitlab-runner", JOB_NAME);
    kubectl(cluster, &["-n", "gitlab-runner", "get", "pods", "-o", COLUMNS]);
    cluster.api.delete(&format!("/api/v1/namespaces/gitlab-runner/pods/{JOB_NAME}")).ok();
    node
}

fn try_pod(cluster: &Cluster, name: &str, pod: Value) -> bool {
    let file = format!("{name}.json");
    cluster.write(&file, &pod.named(name).to_string());
    kubectl(cluster, &["create", "-f", &file])
}

/// Shows the command and all that it prints, and says whether it succeeded.
fn kubectl(cluster: &Cluster, args: &[&str]) -> bool {
    println!("$ kubectl {}", args.join(" ").replace(COLUMNS, "custom-columns=..."));
    let output = cluster.kubectl(args);
    print!("{}{}", String::from_utf8_lossy(&output.stderr), String::from_utf8_lossy(&output.stdout));
    output.status.success()
}

fn timed(what: &str, step: impl FnOnce()) {
    let started = Instant::now();
    step();
    println!("{what} {:.1} s.\n", started.elapsed().as_secs_f64());
}

fn heading(text: &str) {
    println!("\n== {text}\n");
}
