//! Runners for which `init` could draft a harmful policy.

use serde_json::{Value, json};

use crate::repositories::folder;
use crate::support::fixtures::RUNNER_TOML;
use crate::support::run_in;

fn pools(text: &str) -> Value {
    let ran = run_in(folder(&[("input", text)]).path(), &["init", "--from=input"], b"").expect(0, &[]);
    serde_saphyr::from_str::<Value>(&ran.stdout).unwrap()["pools"].take()
}

#[test]
fn an_operators_config_map_is_no_second_runner() {
    let toml = "[[runners]]\n[runners.kubernetes.node_tolerations]\n'dedicated=ci' = 'NoSchedule'\n";
    let config =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"config.toml": toml}});
    let runner = json!({
        "apiVersion": "apps.gitlab.com/v1beta2", "kind": "Runner",
        "metadata": {"name": "builds", "namespace": "ci"}, "spec": {"config": "c"},
    });
    let pools = pools(&format!("{config}\n---\n{runner}"));
    assert_eq!(pools.as_array().unwrap().len(), 1, "{pools}");
    assert_eq!(pools[0]["runners"].as_array().unwrap().len(), 1, "{pools}");
    assert_eq!(pools[0]["nodes"]["taints"], json!(["dedicated=ci:NoSchedule"]));
}

#[test]
fn a_toleration_of_any_value_reserves_no_taint() {
    let toml = "[[runners]]\n[runners.kubernetes]\nnode_selector = {workload = 'ci'}\n\
        node_tolerations = {workload = 'NoSchedule'}\n";
    assert_eq!(pools(toml)[0]["nodes"], Value::Null);
}

#[test]
fn a_guessed_manager_never_matches_the_jobs_account() {
    let pools = pools("[[runners]]\n[runners.kubernetes]\nservice_account = 'gitlab-runner-jobs'\n");
    assert_eq!(pools[0]["runners"][0]["serviceAccount"], "gitlab-runner");
}

#[test]
fn another_executor_gets_no_pool() {
    let dir = folder(&[("config.toml", "[[runners]]\nexecutor = 'docker'\n[runners.kubernetes]\nnamespace = ''\n")]);
    run_in(dir.path(), &["init", "--from=config.toml"], b"").expect(2, &["no runner here uses Kubernetes"]);
}

#[test]
fn a_dangling_link_is_passed_over() {
    let dir = folder(&[("config.toml", RUNNER_TOML)]);
    std::os::unix::fs::symlink("gone", dir.path().join("link.yaml")).unwrap();
    run_in(dir.path(), &["init", "--from=."], b"").expect(0, &["dedicated=gitlab-runner:NoExecute"]);
}
