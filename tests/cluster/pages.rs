//! Follows the manual's pages in order, with one values file. Nothing may be lost, or kept by mistake.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::fixtures::*;
use crate::support::{Cluster, repository, tool};

const PAGES: [&str; 6] = [
    "docs/getting-started.md",
    "docs/install.md",
    "certs/README.md",
    "docs/monitoring.md",
    "docs/day-two.md",
    "README.md",
];
const COMMAND: &str = "helm upgrade --install runner-gate manifests/chart --namespace runner-gate --create-namespace --values values.yaml --wait";
const SETTINGS: &str = "```yaml\n# In values.yaml\n";

fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join(name)).unwrap()
}

/// With no kubelet here, it neither waits for pods nor runs the hook's.
fn upgrade(cluster: &Cluster, values: &Value) {
    let file = cluster.write("values.yaml", &values.to_string());
    let args = COMMAND.replace("values.yaml", file.to_str().unwrap()).replace("--wait", "--no-hooks");
    let mut helm = Command::new(tool("helm"));
    helm.current_dir(repository()).env("KUBECONFIG", cluster.kubeconfig()).env("HOME", cluster.dir());
    let output = helm.args(args.split(' ').skip(1)).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let stored = helm_values(cluster);
    assert_eq!(stored, *values);
}

fn helm_values(cluster: &Cluster) -> Value {
    let mut helm = Command::new(tool("helm"));
    helm.args(["get", "values", "runner-gate", "--namespace=runner-gate", "--output=json"]);
    serde_json::from_slice(&helm.env("KUBECONFIG", cluster.kubeconfig()).output().unwrap().stdout).unwrap()
}

/// Stands in for an operator's definition, so that its objects can be stored.
fn define(cluster: &Cluster, group: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    let spec =
        json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
    let definition = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
    cluster.api.send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).ok();
    cluster.kubectl_ok(&["wait", "--for=condition=Established", &format!("crd/{plural}.{group}")]);
}

#[test]
fn every_page_uses_the_one_command_and_no_setting_is_lost_or_kept_by_mistake() {
    for text in PAGES.map(page) {
        let mut commands =
            text.lines().filter(|line| line.starts_with("helm upgrade") || line.starts_with("helm install"));
        assert_eq!(commands.find(|line| *line != COMMAND), None);
    }
    let cluster = cluster_without_gate();
    cluster.write("config.toml", RUNNER_TOML);
    let drafted =
        crate::support::run_in(cluster.dir(), &["init", "--from=config.toml", "-o=values"], b"").expect(0, &[]);
    let mut values: Value = serde_saphyr::from_str(&drafted.stdout).unwrap();
    let pools = values["policy"]["pools"].clone();

    let mut steps = 0;
    for text in PAGES.map(page) {
        for block in text.split(SETTINGS).skip(1) {
            values = values.with(serde_saphyr::from_str(block.split("```").next().unwrap()).unwrap());
            upgrade(&cluster, &values);
            steps += 1;
        }
    }
    assert!(steps >= 7, "the pages have only {steps} steps");
    let policy = || {
        let stored = cluster.api.get("/api/v1/namespaces/runner-gate/configmaps/runner-gate-policy").ok();
        serde_saphyr::from_str::<Value>(stored["data"]["policy.yaml"].as_str().unwrap()).unwrap()
    };
    assert!(policy()["pools"] == pools && policy()["exceptions"].is_array(), "{}", policy());
    let registered = cluster.api.get(Cluster::MUTATING).ok()["webhooks"][0]["clientConfig"]["url"].take();
    assert_eq!(registered, format!("{}/mutate", values["webhook"]["url"].as_str().unwrap()));

    // doctor has the API server call the webhook, which must not leave this machine.
    values["webhook"]["url"] = json!(format!("https://127.0.0.1:{}", cluster.webhook_port));
    upgrade(&cluster, &values);
    let doctor = || cluster.runner_gate(&["doctor", "--policy=values.yaml"]).stdout;
    assert!(doctor().contains("its policy is the one that is installed"), "{}", doctor());
    let revoked = values.with(json!({"policy": {"exceptions": null}}));
    cluster.write("values.yaml", &revoked.to_string());
    let said = doctor();
    assert!(said.contains("it differs from what is installed") && said.contains("-   exceptions:"), "{said}");
    upgrade(&cluster, &revoked);
    assert_eq!(policy()["exceptions"], Value::Null);
}

/// Of its own, since definitions outlive a reset.
fn cluster_without_gate() -> Cluster {
    let cluster = Cluster::start(&[]);
    ["Certificate", "Issuer"].iter().for_each(|kind| define(&cluster, "cert-manager.io", kind));
    ["ServiceMonitor", "PrometheusRule"].iter().for_each(|kind| define(&cluster, "monitoring.coreos.com", kind));
    cluster
}
