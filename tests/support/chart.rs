//! The Helm chart on a test cluster, and the admission policies that it brings.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::process::{eventually, tool};

impl Cluster {
    pub const MUTATING_POLICIES: &str = "/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicies";
    pub const MUTATING_BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicybindings";
    /// They take Kubernetes 1.34 or later.
    pub const MUTATING_POLICY_FLAGS: [&str; 2] =
        ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];

    /// Installs or upgrades, with the webhooks pointed at loopback. Returns the policy that the chart wrote.
    pub fn install_chart(&self, chart: &Path, values: &str) -> String {
        self.install_chart_with(chart, &["--set", &format!("policy.mode=enforce,{values}")])
    }

    pub fn install_chart_with(&self, chart: &Path, flags: &[&str]) -> String {
        let url = format!("--set=webhook.url=https://127.0.0.1:{}", self.webhook_port);
        // No kubelet would run the hook's pod. The node proof covers it.
        let flags: &[&str] = &[flags, &["--no-hooks"]].concat();
        self.helm(
            &[&["upgrade", "--install", "runner-gate", chart.to_str().unwrap(), "--create-namespace", &url], flags]
                .concat(),
        );
        let stored = self.api.get("/api/v1/namespaces/runner-gate/configmaps/runner-gate-policy").ok();
        stored["data"]["policy.yaml"].as_str().unwrap().to_owned()
    }

    pub fn helm(&self, args: &[&str]) {
        let mut helm = Command::new(tool("helm"));
        helm.args(args).arg("--namespace=runner-gate").env("KUBECONFIG", self.kubeconfig()).env("HOME", self.dir());
        let output = helm.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// Waits until admission goes by the mutating policies and their bindings as they are stored now.
    pub fn wait_for_mutating_policies(&self) {
        let name = format!("marker-{}", fastrand::u32(..));
        let patch = format!(r#"[JSONPatch{{op: "add", path: "/data/{name}", value: ""}}]"#);
        let policy = json!({
            "reinvocationPolicy": "Never", "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
        });
        self.wait_for_marker(&name, [(Self::MUTATING_POLICIES, policy), (Self::MUTATING_BINDINGS, json!({}))]);
    }

    /// The same for the validating policies.
    pub fn wait_for_validating_policies(&self) {
        let name = format!("marker-{}", fastrand::u32(..));
        let policy = json!({"validations": [{"expression": "object.metadata.name != 'probe'"}]});
        let objects = [
            ("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies", policy),
            (
                "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
                json!({"validationActions": ["Deny"]}),
            ),
        ];
        self.wait_for_marker(&name, objects);
    }

    /// The API server loads changes in order, so once it runs a new policy of ours it has the earlier ones.
    fn wait_for_marker(&self, name: &str, mut objects: [(&str, Value); 2]) {
        let rule =
            json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
        let labels = json!({"marker": name});
        objects[0].1["matchConstraints"] = json!({"resourceRules": [rule], "objectSelector": {"matchLabels": labels}});
        objects[1].1["policyName"] = json!(name);
        for (path, spec) in &objects {
            self.api.send("POST", path, &json!({"metadata": {"name": name}, "spec": spec})).ok();
        }
        let probe = json!({"metadata": {"name": "probe", "labels": labels}, "data": {"a": ""}});
        eventually("the admission policies", || {
            let answer = self.api.send("POST", "/api/v1/namespaces/kube-system/configmaps?dryRun=All", &probe);
            answer.body["data"][name] == "" || answer.message().contains(name)
        });
        objects.iter().for_each(|(path, _)| drop(self.api.delete(&format!("{path}/{name}")).ok()));
    }
}
