//! `runner-gate init --from`.

use serde_json::{Value, json};

use crate::support::fixtures::{Merge, RUNNER_TOML};
use crate::support::{Ran, repository, run_in};

fn init(file: impl AsRef<[u8]>, args: &[&str]) -> Ran {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("input"), file).unwrap();
    let ran = run_in(dir.path(), &[&["init", "--from=input"], args].concat(), b"");
    assert!(!format!("{ran:?}").contains("do-not-print-me"), "{ran:?}");
    ran
}

fn pool(ran: Ran) -> Value {
    let mut policy: Value = serde_saphyr::from_str(&ran.expect(0, &[]).stdout).unwrap();
    assert_eq!(policy["mode"], "audit");
    policy["pools"][0].take()
}

fn expected() -> Value {
    json!({
        "name": "ci",
        "runners": [{"namespace": "gitlab-runner", "serviceAccount": "*gitlab-runner*"}],
        "nodes": {"taints": ["dedicated=gitlab-runner:NoExecute"], "label": "dedicated=gitlab-runner", "placement": "require"},
        "jobs": {"arch": "amd64"},
    })
}

fn as_values(toml: &str) -> String {
    let block: String = toml.lines().map(|line| format!("    {line}\n")).collect();
    format!("gitlabUrl: https://gitlab.example.com\nrunnerToken: glrt-do-not-print-me\nrunners:\n  config: |\n{block}")
}

#[test]
fn a_config_toml_gives_a_commented_policy_in_any_of_three_forms() {
    init(RUNNER_TOML, &[]).expect(
        0,
        &["# Guessed: the manager runs in namespace gitlab-runner", "gke-spot=true:NoSchedule, but so may other pods"],
    );
    let utf16: Vec<u8> = format!("\u{feff}{RUNNER_TOML}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [
        RUNNER_TOML.into(),
        format!("\u{feff}# note: mine\r\n{}", RUNNER_TOML.replace('\n', "\r\n")).into_bytes(),
        utf16,
    ] {
        assert_eq!(pool(init(file, &[])), expected());
    }
    let values: Value = serde_saphyr::from_str(&init(RUNNER_TOML, &["-o", "values"]).stdout).unwrap();
    assert_eq!(values["policy"], init(RUNNER_TOML, &["-o", "json"]).json());
    assert_eq!(values["policy"]["pools"][0], expected());
}

#[test]
fn chart_values_are_read_through_their_templates() {
    let templated = RUNNER_TOML
        .replace(
            "namespace = \"gitlab-runner\"",
            "namespace = \"{{ default .Release.Namespace .Values.runners.jobNamespace }}\"",
        )
        .replace(
            "image = \"alpine\"",
            "{{- if .Values.privileged }}\nprivileged = {{ .Values.privileged }}\n{{- end }}",
        );
    assert_eq!(pool(init(as_values(&templated), &[])), expected());

    let named = as_values(&templated) + "  jobNamespace: jobs\nserviceAccount: {name: manager}\n";
    let runners = json!([{"namespace": "ci", "serviceAccount": "manager", "jobNamespaces": ["jobs"]}]);
    assert_eq!(pool(init(named, &["-n", "ci"])), expected().with(json!({"runners": runners})));
    init(std::fs::read(repository().join("examples/deploy/gitlab-runner-values.yaml")).unwrap(), &[])
        .expect(0, &["mode: audit"]);
}

#[test]
fn namespaces_accounts_and_architectures_carry_over() {
    let toml = "[[runners]]\n[runners.kubernetes]\nnamespace_per_job = true\nservice_account = \"deployer\"\nnode_selector = {\"kubernetes.io/arch\" = \"arm64\"}\n";
    let runners =
        json!([{"namespace": "gitlab-runner", "serviceAccount": "*gitlab-runner*", "jobNamespaces": ["ci-job-*"]}]);
    assert_eq!(
        pool(init(toml, &[])),
        json!({"name": "ci", "runners": runners, "jobs": {"arch": "arm64", "serviceAccount": "deployer"}})
    );
}

#[test]
fn managers_on_one_account_share_a_pool_that_forces_nothing_on_either() {
    let dir = tempfile::tempdir().unwrap();
    let other = "[[runners]]\n[runners.kubernetes]\nservice_account = \"deployer\"\nnode_selector = {\"kubernetes.io/arch\" = \"arm64\"}\n";
    std::fs::write(dir.path().join("a.toml"), other)
        .and_then(|()| std::fs::write(dir.path().join("b.toml"), RUNNER_TOML))
        .unwrap();
    let pools = run_in(dir.path(), &["init", "-o=json", "--from=a.toml", "--from=b.toml"], b"").json()["pools"].take();
    assert_eq!(pools, json!([expected().with(json!({"jobs": null, "nodes": {"placement": "allow"}}))]));
}

#[test]
fn a_broken_file_is_located_but_never_quoted() {
    let broken = RUNNER_TOML.replace("\"s3-do-not-print-me\"", "s3-do-not-print-me");
    init(&broken, &[]).expect(2, &["input: line 14 is not valid TOML"]);
    init(as_values(&broken), &[]).expect(2, &["in runners.config, line 14"]);
    init("runnerToken: \"glrt-do-not-print-me\nrunners: {}\n", &[]).expect(2, &["is not valid YAML"]);
    init("[[runners]]\nexecutor = \"docker\"\n", &[]).expect(2, &["no [runners.kubernetes] section"]);
}
