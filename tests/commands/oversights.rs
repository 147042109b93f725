//! Files in which `check` could overlook a pod, or show too much of one.

use serde_json::{Value, json};

use crate::repositories::folder;
use crate::support::fixtures::*;
use crate::support::{Ran, run_in};

const CONFINING: &str = "{version: 1, pools: [{name: ci, runners: [{namespace: gitlab-runner, serviceAccount: \
    gitlab-runner}], nodes: {taints: ['dedicated=ci:NoSchedule'], label: dedicated=ci, confine: privileged}}]}";

fn check(files: &[(&str, &str)], args: &[&str]) -> Ran {
    run_in(folder(files).path(), &[&["check"], args].concat(), b"")
}

/// A runner for other nodes, with this patch.
fn patched_runner(kind: &str, patch: Value) -> Ran {
    let config = format!(
        "[[runners]]\nenvironment = ['FF_USE_ADVANCED_POD_SPEC_CONFIGURATION=true']\n[runners.kubernetes]\n\
         namespace = 'gitlab-runner'\nnode_selector = {{dedicated = 'database'}}\n\
         pod_spec = [{{name = 'a', patch_type = '{kind}', patch = '{patch}'}}]\n"
    );
    let files = [("config.toml", &*config), ("policy.yaml", CONFINING)];
    check(&files, &["--policy=policy.yaml", "-n=gitlab-runner", "--as", RUNNER, "config.toml"])
}

#[test]
fn a_patch_of_any_type_can_make_a_runner_privileged() {
    let admin = json!({"capabilities": {"add": ["SYS_ADMIN"]}});
    let build = json!({"name": "build", "securityContext": admin, "resources": {"requests": {"cpu": 1}}});
    let patches = [
        ("strategic", json!({"containers": [build]})),
        ("merge", json!({"hostPID": true})),
        ("json", json!([{"op": "add", "path": "/containers/0/securityContext", "value": admin}])),
    ];
    for (kind, patch) in patches {
        patched_runner(kind, patch).expect(1, &["rejected  Runner", "asks for dedicated=database"]);
    }
    patched_runner("strategic", json!({"containers": [{"name": "build", "tty": true}]})).expect(0, &["injected"]);
    let moved = json!({"hostPID": true, "nodeSelector": {"dedicated": null}});
    patched_runner("strategic", moved).expect(0, &["confines it"]);
}

#[test]
fn a_config_toml_may_start_with_any_table() {
    let pod = nginx().to_string();
    for start in ["", "[experimental]\n", "[session_server]\nsession_timeout = 1\n"] {
        let config = format!("{start}[[runners]]\n[runners.kubernetes]\nnamespace = 'unlisted'\n");
        check(&[("a.toml", &config), ("b.yaml", &pod)], &["a.toml", "b.yaml"]).expect(1, &["Runner unlisted/a"]);
    }
}

#[test]
fn plain_yaml_among_a_charts_templates_is_judged() {
    let files = [("Chart.yaml", "name: shop\n"), ("templates/pod.yaml", &*intruder().to_string())];
    check(&files, &["."]).expect(1, &["rejected  Pod"]);
}

#[test]
fn a_runtime_class_counts_wherever_it_stands_among_the_files() {
    let class = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandbox"},
        "scheduling": {"tolerations": [ci_toleration()]},
    });
    let pod = nginx().with_spec(json!({"runtimeClassName": "sandbox"}));
    for text in [format!("{class}\n---\n{pod}"), format!("{pod}\n---\n{class}")] {
        check(&[("a.yaml", &text)], &["a.yaml"]).expect(1, &["names its taint"]);
    }
}

#[test]
fn an_excluded_namespace_is_not_judged() {
    let values = "webhook: {excludeNamespaces: [legacy]}\npolicy: {mode: enforce}\n";
    let files = [("values.yaml", values), ("pod.yaml", &*intruder().to_string())];
    check(&files, &["--policy=values.yaml", "-n=legacy", "pod.yaml"]).expect(0, &["never sent to the webhook"]);
    check(&files, &["--policy=values.yaml", "-n=apps", "pod.yaml"]).expect(1, &["rejected"]);
}

#[test]
fn the_diff_shows_only_what_changes() {
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": JOB_SECRET});
    let pod = job().with(json!({"metadata": {"annotations": applied}})).to_string();
    let policy = crate::cases::policy(json!({"jobs": {"annotations": {"kubectl.example.com/a": "b"}}})).to_string();
    let files = [("policy.yaml", &*policy), ("pod.yaml", &*pod)];
    for format in ["-o=text", "-o=json"] {
        let ran = check(&files, &["--policy=policy.yaml", "-n=gitlab-runner", "--as", RUNNER, format, "pod.yaml"]);
        assert!(!ran.expect(0, &["kubectl.example.com/a"]).stdout.contains(JOB_SECRET));
    }
}

#[test]
fn a_policy_error_in_values_has_the_files_own_line() {
    let values = "replicas: 2\n\n# Ours.\npolicy:\n  pools:\n    - name: ci\n      \
        runners: [{namespace: a, serviceAccount: a}]\n      nodes: {taints: ['a=b:NoShedule']}\n";
    check(&[("values.yaml", values)], &["--policy=values.yaml"]).expect(2, &["values.yaml:8: bad taint"]);
}

#[test]
fn an_exclusion_does_not_match_the_folders_above() {
    let files = [("vendor/shop/pod.yaml", &*intruder().to_string())];
    check(&files, &["--exclude=vendor", "vendor/shop"]).expect(1, &["rejected  Pod"]);
}
