//! `runner-gate check` on a runner's values. The live suite shows that a real runner does what these expect.

use serde_json::{Value, json};

use crate::cases::{example, policy};
use crate::support::fixtures::*;
use crate::support::{Ran, Scratch, run_in};

fn check(policy: &Value, args: &[&str], input: &Value) -> Ran {
    let dir = Scratch::new();
    std::fs::write(dir.path().join("policy.json"), policy.to_string()).unwrap();
    run_in(dir.path(), &[&["check", "--policy=policy.json"], args].concat(), input.to_string().as_bytes())
}

fn check_runner(policy: &Value, runners: Value) -> String {
    let values = json!({"gitlabUrl": "https://gitlab.example.com", "rbac": {"create": true}, "runners": runners});
    check(policy, &["-n=gitlab-runner", "-"], &values).expect(0, &["Runner gitlab-runner/"]).stdout
}

fn going_by(key: &str, value: &str) -> Value {
    let mut policy = example("protected-account");
    policy["pools"][0]["runners"][0]["podLabels"] = json!({key: value});
    policy
}

#[test]
fn only_the_charts_name_reaches_the_label_and_as_the_runner_spells_it() {
    let (recipe, config) = (example("protected-account"), "[[runners]]\nname = \"deploy\"\n[runners.kubernetes]\n");
    let in_toml = check_runner(&recipe, json!({"config": config}));
    assert!(in_toml.contains("service account ci-job") && in_toml.contains("Set runners.name"), "{in_toml}");
    let in_values = check_runner(&recipe, json!({"config": config, "name": "deploy"}));
    assert!(in_values.contains("service account deployer") && !in_values.contains("warning"), "{in_values}");
    let spelled = going_by("manager.runner.gitlab.com/name", "Deploy_runner__prod");
    assert!(check_runner(&spelled, json!({"name": "Deploy runner (prod)"})).contains("service account deployer"));
}

#[test]
fn a_label_that_a_job_can_set_gets_a_warning() {
    let (overwritten, name) = ("lets any job set", "manager.runner.gitlab.com/name");
    for (key, setting, warning) in [
        ("tier", "pod_labels_overwrite_allowed = '.*'", Some(overwritten)),
        ("tier", "pod_labels_overwrite_allowed = '^(team|tier)=(a|b)$'", Some(overwritten)),
        ("tier", "pod_labels_overwrite_allowed = '^t'", Some(overwritten)),
        // A job can set tier=deployteam=, in which the runner finds this.
        ("tier", "pod_labels_overwrite_allowed = 'team=.*'", Some(overwritten)),
        ("tier", "pod_labels_overwrite_allowed = '^team=.*|^tiers='", None),
        ("tier", "pod_labels = {tier = 'deploy'}", None),
        ("tier", "pod_labels = {tier = '$CI_PROJECT_NAMESPACE'}", Some("fills from a variable")),
        ("project.runner.gitlab.com/namespace", "", Some("fills from a variable")),
        ("manager.runner.gitlab.com/id-short", "", Some("may get another pool")),
        (name, "pod_labels_overwrite_allowed = '.*'", None),
    ] {
        let config = format!("[[runners]]\n[runners.kubernetes]\n{setting}\n");
        let said = check_runner(&going_by(key, "deploy"), json!({"config": config}));
        assert!(warning.map_or(!said.contains("warning"), |warning| said.contains(warning)), "{setting}: {said}");
    }
}

#[test]
fn an_architecture_that_the_helper_overrides_gets_a_warning() {
    let on_arm = policy(json!({"jobs": {"arch": "arm64"}}));
    let stock = check_runner(&on_arm, json!({}));
    assert!(stock.contains("kubernetes.io/arch=amd64") && stock.contains("helper_image"), "{stock}");
    let config = "[[runners]]\n[runners.kubernetes]\nhelper_image = 'helper:arm64-v19.3.0'\n";
    assert!(!check_runner(&on_arm, json!({"config": config})).contains("warning"));
    assert!(check(&on_arm, &[], &Value::Null).expect(0, &["valid"]).stderr.contains("helper_image"));
}

#[test]
fn a_jobs_pod_has_the_labels_that_its_controller_adds() {
    let pod = nginx().with_spec(json!({"tolerations": [toleration("dedicated", "ci", "NoSchedule")]}));
    for (name, code, verdict) in [("set-runner-1-step-ab12", 0, "injected  Job"), ("backup", 1, "rejected  Job")] {
        let job = json!({
            "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": {"spec": pod["spec"]}},
        });
        check(&example("actions-runner-controller"), &["-n=arc-runners", "-"], &job).expect(code, &[verdict]);
    }
}
