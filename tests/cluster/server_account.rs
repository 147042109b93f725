//! What the server's own account can and cannot change.

use serde_json::{Value, json};

use crate::native::{bare_cluster, install};
use crate::shared;
use crate::support::Cluster;

#[test]
fn it_changes_nothing_in_a_webhook_but_its_own_fields() {
    let cluster = shared::cluster();
    cluster.wait_for_validating_policies();
    let server = cluster.api.with_token(&cluster.token_of("runner-gate", "runner-gate"));
    let secrets = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"]}]);
    for (path, name) in [(Cluster::MUTATING, "inject"), (Cluster::VALIDATING, "bindings")] {
        let name = format!("{name}.runner-gate.internal");
        let change = |patch: Value| server.send("PATCH", &format!("{path}?dryRun=All"), &patch);
        let in_webhook = |mut fields: Value| {
            fields["name"] = json!(name);
            json!({"webhooks": [fields]})
        };
        let mut another = cluster.api.get(path).ok()["webhooks"][0].take();
        another["name"] = json!("another.runner-gate.internal");
        let forbidden = [
            in_webhook(json!({"rules": secrets})),
            in_webhook(json!({"failurePolicy": "Fail"})),
            in_webhook(json!({"namespaceSelector": null})),
            in_webhook(json!({"clientConfig": {"url": "https://127.0.0.1:1/elsewhere"}})),
            in_webhook(json!({"matchConditions": [{"name": "not-the-scheduler", "expression": "true"}]})),
            in_webhook(json!({"$patch": "delete"})),
            json!({"webhooks": [another]}),
            json!({"webhooks": null}),
            json!({"metadata": {"annotations": {"cert-manager.io/inject-ca-from": "a/b"}}}),
        ];
        for patch in forbidden {
            assert!(change(patch.clone()).is_rejected_for("runner-gate-server"), "{patch}");
            cluster.api.send("PATCH", &format!("{path}?dryRun=All"), &patch).ok();
        }
        change(in_webhook(json!({"clientConfig": {"caBundle": "YQ=="}}))).ok();
        change(in_webhook(json!({"matchConditions": [{"name": "runner-gate", "expression": "true"}]}))).ok();
    }
}

#[test]
fn its_mutating_policies_reach_nothing_but_pods() {
    let cluster = bare_cluster();
    install(&cluster);
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets", "pods"]});
    let patch = r#"[JSONPatch{op: "add", path: "/metadata/labels", value: {"changed": "true"}}]"#;
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule]}, "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    });
    cluster
        .api
        .send("POST", Cluster::MUTATING_POLICIES, &json!({"metadata": {"name": "runner-gate-inject"}, "spec": spec}))
        .ok();
    cluster.wait_for_mutating_policies();
    let pod = cluster.api.try_pod("apps", &crate::support::fixtures::nginx()).ok();
    let secret = cluster.api.send("POST", "/api/v1/namespaces/apps/secrets", &json!({"metadata": {"name": "a"}})).ok();
    assert_eq!(
        [&pod["metadata"]["labels"], &secret["metadata"]["labels"]],
        [&json!({"changed": "true"}), &Value::Null]
    );
}
