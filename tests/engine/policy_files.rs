//! Policy files as people write them: the bad ones are located, and the untidy ones load.

use std::fs;

use runner_gate::harness::Engine;
use serde_json::Value;

use crate::cases::offline::create;
use crate::support::fixtures::{RUNNER, job};
use crate::support::repository;

const CLEAN: &str = r#"version: 1
mode: enforce
pools:
  - name: ci
    runners:
      - namespace: gitlab-runner
        serviceAccount: "*gitlab-runner*"
    nodes:
      taints: ["dedicated=gitlab-runner:NoExecute"]
      label: dedicated=gitlab-runner
      placement: require
    jobs:
      arch: amd64
      serviceAccount: ci-job
"#;

fn load(bytes: &[u8]) -> Result<Engine, String> {
    Engine::new(bytes, "[]", "[]").map_err(|error| error.to_string())
}

#[test]
fn a_bad_policy_is_refused_with_file_line_and_cause() {
    let edit = |from: &str, to: &str| CLEAN.replacen(from, to, 1);
    let append = |text: &str| format!("{CLEAN}{text}\n");
    let second_pool = |name: &str, rest: &str| {
        append(&format!("  - name: {name}\n    runners: [{{namespace: b, serviceAccount: b}}]\n    {rest}"))
    };
    let refusals = [
        (edit("taints:", "taint:"), 9, r#"unknown key "taint"; did you mean "taints"?"#),
        (edit("serviceAccount: ci-job", "service_account: ci-job"), 14, r#"did you mean "serviceAccount"?"#),
        (edit("mode:", "colour:"), 2, r#"unknown key "colour"; expected one of version, mode, pools"#),
        (edit("enforce", "enforcing"), 2, r#"unknown mode "enforcing"; did you mean "enforce"?"#),
        (edit(":NoExecute", ""), 9, "write key=value:Effect"),
        (edit("NoExecute", "NoExec"), 9, r#"did you mean "NoExecute"?"#),
        (edit("[\"dedicated=", "[\"dedi cated="), 9, r#"bad taint "dedi cated=gitlab-runner:NoExecute": the key"#),
        (edit("dedicated=gitlab-runner:", "node.kubernetes.io/not-ready:"), 9, "Kubernetes manages"),
        (edit("label: dedicated=gitlab-runner", "label: dedicated"), 10, r#"bad label "dedicated": write key=value"#),
        (edit("label: dedicated=gitlab-runner", &format!("label: a={}", "b".repeat(64))), 10, "at most 63"),
        (edit("      label: dedicated=gitlab-runner\n", ""), 10, r#"placement "require" needs nodes.label"#),
        (
            edit("      label: dedicated=gitlab-runner\n      placement: require", "      confine: all"),
            10,
            "confine needs nodes.label",
        ),
        (edit("placement: require", "confine: some"), 11, "expected one of none, privileged, all"),
        (
            edit("placement: require", "confine: all")
                + "  - name: b\n    runners: [{namespace: gitlab-runner, serviceAccount: '*'}]\n    nodes: {taints: ['b:NoSchedule']}\n",
            15,
            "this pool needs a nodes.label",
        ),
        (edit("name: ci", "name: my pool"), 4, "bad pool name"),
        (edit("namespace: gitlab-runner", "namespace: GitLab"), 6, "bad namespace"),
        (edit("\"*gitlab-runner*\"", "*gitlab-runner*"), 7, "quote a value that starts with *"),
        (edit("ci-job", "CI_JOB"), 14, "bad service account"),
        (edit("amd64", "amd46"), 13, r#"did you mean "amd64"?"#),
        (edit("version: 1", "version: 2"), 1, "version 2 is not supported"),
        (append("mode: audit"), 15, "duplicate"),
        (append("      nodeSelector: {dedicated: db}"), 15, "contradicts nodes.label"),
        (append("      nodeSelector: {kubernetes.io/arch: amd64}"), 15, "use jobs.arch"),
        (append("      projects: [{id: shop/web, serviceAccount: a}]"), 15, "bad project id"),
        (
            append("      projects:\n        - {id: 1, serviceAccount: a}\n        - {id: 1, serviceAccount: b}"),
            17,
            "duplicate project 1",
        ),
        (append("      projects: [{id: 1, serviceAccount: ci-job}]"), 4, "reserves for project 1"),
        (append("      projects: [{id: 1, serviceAccount: default}]"), 15, "cannot be reserved"),
        (append("exempt: {users: [\"a\\nb\"]}"), 15, r#"bad user or group "a\nb""#),
        (edit("serviceAccount: \"*gitlab-runner*\"", "user: alice"), 6, "or else user and jobNamespaces"),
        (append("exceptions: [{podLabels: {a: b}, reason: c}]"), 15, "needs a namespace or a requester"),
        (append("exceptions: [{namespace: a}]"), 15, r#"missing key "reason""#),
        (append("exceptions: [{namespace: a, reason: b, pools: [gpu]}]"), 15, r#"bad pool "gpu""#),
        (append("exceptions: [{namespace: a, reason: b, expires: 31/03/2027}]"), 15, "a day such as 2027-03-31"),
        (append("      labels: {runner-gate/pool: other}"), 15, "who a pod is depends on it"),
        (append("      labels: {job.runner.gitlab.com/pod: a}"), 15, "who a pod is depends on it"),
        (
            append("      labels: {a: b}\nexceptions: [{namespace: a, podLabels: {a: b}, reason: c}]"),
            15,
            "who a pod is depends on it",
        ),
        (append("      annotations: {kubernetes.io/config.mirror: a}"), 15, "who a pod is depends on it"),
        (append("      annotations: {controller.kubernetes.io/pod-deletion-cost: high}"), 15, "may refuse a pod"),
        (second_pool("ci", ""), 15, r#"duplicate pool "ci"; the first is on line 4"#),
        (
            second_pool("b", "jobs: {tolerations: [\"dedicated=gitlab-runner:NoExecute\"]}"),
            15,
            r#"which pool "ci" reserves"#,
        ),
        (append(&format!("---\n{CLEAN}")), 16, "a second YAML document"),
        ("version: 1\npools: []\n".into(), 2, "pools needs at least one entry"),
        ("version: 1\n".into(), 1, r#"missing key "pools""#),
        ("# nothing yet\n".into(), 1, "the policy is empty"),
        ("apiVersion: v1\nkind: ConfigMap\n".into(), 1, "a Kubernetes object, not a policy"),
        (append(&"# padding\n".repeat(110_000)), 1, "larger than the limit of 1 MiB"),
    ];
    let wrong = refusals.iter().filter_map(|(text, line, cause)| {
        let error = load(text.as_bytes()).err().unwrap_or_else(|| "it loaded".into());
        (!error.starts_with(&format!("policy.yaml:{line}: ")) || !error.contains(cause))
            .then(|| format!("wanted {line}: {cause}\n   got {error}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn an_untidy_policy_loads_like_the_clean_one() {
    let utf16 = |text: &str, to_bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(to_bytes).collect::<Vec<u8>>();
    let as_json = serde_saphyr::from_str::<Value>(CLEAN).unwrap();
    let variants = [
        ("BOM", format!("\u{feff}{CLEAN}").into_bytes()),
        ("CRLF", CLEAN.replace('\n', "\r\n").into_bytes()),
        ("comments", format!("# CI\n{}", CLEAN.replace('\n', "  # é\n")).into_bytes()),
        (
            "a long comment before an item",
            CLEAN.replace("pools:\n", &format!("pools:\n{}", "  # - name: old\n".repeat(99))).into_bytes(),
        ),
        ("document markers", format!("---\n{CLEAN}---\n").into_bytes()),
        ("no-break spaces", CLEAN.replace(' ', "\u{a0}").into_bytes()),
        ("no final newline", CLEAN.trim_end().into()),
        ("JSON", as_json.to_string().into_bytes()),
        ("JSON with tabs", serde_json::to_string_pretty(&as_json).unwrap().replace("  ", "\t").into_bytes()),
        (
            "letter case",
            CLEAN
                .replace("NoExecute", "noexecute")
                .replace("enforce", "Enforce")
                .replace("amd64", "AMD64")
                .into_bytes(),
        ),
        ("uname's spelling", CLEAN.replace("amd64", "x86_64").into_bytes()),
        ("pasted spaces", CLEAN.replace("\"dedicated=gitlab-runner:", "\" dedicated = gitlab-runner: ").into_bytes()),
        ("empty sections", format!("{CLEAN}      projects:\nexempt:\nbackstop:\n").into_bytes()),
        ("UTF-16LE", utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes)),
        ("UTF-16BE without a BOM", utf16(CLEAN, u16::to_be_bytes)),
    ];
    let behaviour = |bytes: &[u8]| {
        let engine = load(bytes)?;
        Ok::<_, String>((engine.cel(), format!("{:?}", create(&engine, &RUNNER.into(), "gitlab-runner", &job()))))
    };
    let clean = behaviour(CLEAN.as_bytes()).unwrap();
    for (name, bytes) in variants {
        assert_eq!(behaviour(&bytes).as_ref(), Ok(&clean), "{name}");
    }
}

#[test]
fn every_example_policy_loads() {
    let examples: Vec<_> =
        fs::read_dir(repository().join("examples/policies")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!examples.is_empty());
    for path in examples {
        assert_eq!(load(&fs::read(&path).unwrap()).err(), None, "{}", path.display());
    }
}
