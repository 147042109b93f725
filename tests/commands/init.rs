//! `runner-gate init --from`.

use serde_json::{Value, json};

use crate::cases::generated::Generator;
use crate::cases::offline;
use crate::cases::untidy::{can_start, fits};
use crate::support::fixtures::*;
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
    format!(
        "gitlabUrl: https://gitlab.example.com\nrunnerToken: glrt-do-not-print-me\nrbac: {{create: true}}\nrunners:\n  config: |\n{block}"
    )
}

#[test]
fn a_config_toml_gives_a_commented_policy_in_any_of_three_forms() {
    init(RUNNER_TOML, &[]).expect(
        0,
        &[
            "# Assumed that the manager runs in namespace gitlab-runner",
            "gke-spot=true:NoSchedule too, so it is not reserved",
        ],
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
    let runners = json!([{"namespace": "gitlab-runner", "serviceAccount": "*gitlab-runner*", "jobNamespaces": ["ci-job-*", "gitlab-runner"]}]);
    assert_eq!(pool(init(toml, &[])), json!({"name": "ci", "runners": runners, "jobs": {"arch": "arm64"}}));
    init(toml, &[]).expect(0, &["Set no account for them"]);
}

const TOLERATING: &str = "[[runners]]\n[runners.kubernetes.node_tolerations]\n\"role=ci\" = \"NoSchedule\"\n";

fn helm_release(version: &str, values: Value) -> Value {
    let values = json!({"runners": {"config": TOLERATING}}).with(values);
    json!({
        "apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "builders", "namespace": "flux-system"},
        "spec": {"releaseName": "builders", "targetNamespace": "ci", "chart": {"spec": {"chart": "gitlab-runner", "version": version}}, "values": values},
    })
}

fn manager_of(file: impl ToString) -> String {
    let ran = init(file.to_string(), &[]);
    assert!(!ran.stdout.contains("Assumed that the manager"), "{ran:?}");
    let pool = pool(ran);
    assert_eq!(pool["name"], "ci", "there are several pools");
    assert_eq!(pool["nodes"]["taints"], json!(["role=ci:NoSchedule"]));
    ["namespace", "serviceAccount"].map(|key| pool["runners"][0][key].as_str().unwrap()).join("/")
}

#[test]
fn every_wrapper_gives_the_namespace_and_the_account() {
    let values = json!({"serviceAccount": {"create": true}, "runners": {"config": TOLERATING}});
    let application = |spec: Value| {
        json!({
            "kind": "Application", "metadata": {"name": "builders", "namespace": "argocd"},
            "spec": {"destination": {"namespace": "ci"}},
        })
        .with_spec(spec)
    };
    let source = |helm: Value| json!({"chart": "gitlab-runner", "helm": helm});
    let config_map = json!({
        "kind": "ConfigMap", "metadata": {"name": "config", "namespace": "ci"}, "data": {"config.toml": TOLERATING},
    });
    let manager = json!({"spec": {
        "serviceAccountName": "builders-gitlab-runner", "containers": [{"name": "runner", "image": "gitlab/gitlab-runner:v17"}],
        "volumes": [{"name": "config", "configMap": {"name": "config"}}],
    }});
    let deployment = workload("Deployment", "builders", &manager).with(json!({"metadata": {"namespace": "ci"}}));
    let files = [
        helm_release("0.74.1", values.clone()),
        json!({
            "apiVersion": "helm.fluxcd.io/v1", "kind": "HelmRelease", "metadata": {"name": "x", "namespace": "ci"},
            "spec": {"releaseName": "builders", "chart": {"name": "gitlab-runner"}, "values": values},
        }),
        application(json!({"source": source(json!({"values": values.to_string()}))})),
        application(json!({"sources": [{"path": "secrets/gitlab-runner"}, source(json!({"valuesObject": values}))]})),
        json!({
            "releases": [{"name": "builders", "namespace": "ci", "chart": "gitlab/gitlab-runner", "values": [values]}],
        }),
        json!({
            "releases": [{"name": "builders", "namespace": "ci", "chart": "./umbrella", "values": [{"gitlab-runner": values}]}],
        }),
        json!({"kind": "List", "items": [config_map, deployment]}),
    ];
    for file in files {
        assert_eq!(manager_of(&file), "ci/builders-gitlab-runner", "{file}");
    }
    assert_eq!(pool(init(config_map.to_string(), &[]))["runners"][0]["namespace"], "ci");
}

#[test]
fn the_account_is_derived_as_each_version_of_the_chart_does() {
    let generated = json!({"rbac": {"create": true, "generatedServiceAccountName": "made"}});
    let named = json!({"serviceAccount": {"name": "own"}, "rbac": {"serviceAccountName": "old"}});
    let short = json!({"rbac": {"create": true}, "nameOverride": "build"});
    let moved = json!({"namespace": "other", "rbac": {"serviceAccountName": "default"}});
    let cases = [
        ("0.63.0", &generated, "ci/builders-gitlab-runner"),
        ("0.64.0", &generated, "ci/made"),
        ("0.65.0", &named, "ci/old"),
        ("0.66.0", &named, "ci/own"),
        ("0.40.0", &short, "ci/builders-build"),
        ("0.41.0", &short, "ci/builders"),
        ("0.78.0", &moved, "ci/default"),
        ("0.79.0", &moved, "other/default"),
    ];
    for (version, values, manager) in cases {
        assert_eq!(manager_of(helm_release(version, values.clone())), manager, "{version}");
    }
    let bare =
        json!({"nameOverride": "builder", "serviceAccount": {"create": true}, "runners": {"config": TOLERATING}});
    init(bare.to_string(), &[]).expect(0, &["serviceAccount: \"*builder*\"", "Assumed that the manager's account"]);
}

#[test]
fn old_keys_count_only_where_the_chart_reads_them() {
    let old = json!({
        "runners": {"config": null, "nodeSelector": {"role": "ci"}, "nodeTolerations": [toleration("role", "ci", "NoSchedule")]},
    });
    let nodes = json!({"taints": ["role=ci:NoSchedule"], "label": "role=ci", "placement": "require"});
    assert_eq!(pool(init(helm_release("0.52.0", old.clone()).to_string(), &[]))["nodes"], nodes);
    assert_eq!(pool(init(helm_release("0.53.0", old.clone()).to_string(), &[]))["nodes"], Value::Null);
    assert_eq!(pool(init(old.to_string(), &[]).expect(0, &["later ones ignore"]))["nodes"], nodes);
}

#[test]
fn what_a_template_leaves_open_is_a_marked_guess() {
    let template = r#"{{/* a comment
over two lines */}}
[[runners]]
  [runners.kubernetes]
  {{- if .Values.big }}
  helper_image = "helper:arm64-v17.9.1"
  {{- else }}
  helper_image = "helper:x86_64-v17.9.1"
  {{- end }}
  cpu_limit = ${CPUS}
  {{ include "extras" . }}
  [runners.kubernetes.node_tolerations]
  "role=ci" = "NoSchedule"
  {{- range .Values.more }}
  "{{ .key }}" = "{{ .effect }}"
  {{- end }}
"#;
    let open = init(as_values(template), &[]).expect(0, &["Its helper_image, node_tolerations cannot be known"]);
    assert_eq!(pool(open)["nodes"]["taints"], json!(["role=ci:NoSchedule"]));
    let settled = init(as_values(template) + "big: false\n", &[]).expect(0, &["Its node_tolerations cannot"]);
    assert_eq!(pool(settled)["jobs"]["arch"], "amd64");
}

#[test]
fn the_helper_image_and_the_affinity_are_used() {
    let terms = "[[runners.kubernetes.affinity.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms]]";
    for arch in ["arm", "arm64"] {
        let toml = format!(
            "[[runners]]\n[runners.kubernetes]\nhelper_image = \"helper:{arch}-v17\"\nnode_tolerations = {{\"role=ci\" = \"NoSchedule\"}}\n\
             {terms}\nmatch_expressions = [{{key = \"group\", operator = \"In\", values = [\"builders\"]}}]\n"
        );
        let pool = pool(init(toml, &[]));
        assert_eq!((&pool["jobs"]["arch"], &pool["nodes"]["label"]), (&json!(arch), &json!("group=builders")));
    }
}

#[test]
fn with_a_dozen_managers_on_one_account_no_job_gains_or_loses_a_node() {
    let groups = ["signing", "builds", "deploys"];
    let of_group =
        |group: &str| node(group, "amd64", &[&format!("role={group}")], &[&format!("role={group}:NoSchedule")]);
    let nodes: Vec<Value> = groups.map(of_group).into_iter().chain(general_nodes()).collect();
    for seed in 0..25 {
        let (mut generator, dir, mut jobs) = (Generator::seeded(seed), tempfile::tempdir().unwrap(), Vec::new());
        for index in 0..12 {
            let tolerated: Vec<&str> = groups.into_iter().filter(|_| generator.one_in(3)).collect();
            let selected = tolerated.first().filter(|_| generator.one_in(2));
            let namespace = generator.pick(&["gitlab-runner", "gitlab-runner", "apps"]);
            let tolerations: String =
                tolerated.iter().map(|group| format!("\"role={group}\" = \"NoSchedule\"\n")).collect();
            let selector =
                selected.map(|group| format!("node_selector = {{role = \"{group}\"}}\n")).unwrap_or_default();
            let toml = format!(
                "[[runners]]\n[runners.kubernetes]\nnamespace = \"{namespace}\"\n{selector}[runners.kubernetes.node_tolerations]\n{tolerations}"
            );
            std::fs::write(dir.path().join(format!("manager-{index}.toml")), toml).unwrap();
            let tolerations: Value = tolerated.iter().map(|group| toleration("role", group, "NoSchedule")).collect();
            jobs.push((
                namespace,
                job().with_spec(json!({"tolerations": tolerations, "nodeSelector": {"role": selected}})),
            ));
        }
        let draft = run_in(dir.path(), &["init", "-o=json", "-n=gitlab-runner", "--from=."], b"").expect(0, &[]).json();
        for mode in ["warn", "enforce"] {
            let engine = offline::engine_on(&draft.clone().with(json!({"mode": mode})), &nodes).unwrap();
            for (namespace, job) in &jobs {
                let admitted = offline::create(&engine, &RUNNER.into(), namespace, job).result.unwrap();
                let reach = |pod: &Value| {
                    nodes.iter().filter(|node| fits(pod, node) && can_start(pod, node)).collect::<Vec<_>>()
                };
                assert_eq!(reach(&admitted), reach(job), "seed {seed}: {admitted} under {draft}");
            }
        }
    }
}

#[test]
fn a_broken_file_is_located_but_never_quoted() {
    let broken = RUNNER_TOML.replace("\"s3-do-not-print-me\"", "s3-do-not-print-me");
    init(&broken, &[]).expect(2, &["input: line 14 is not valid TOML"]);
    init(as_values(&broken), &[]).expect(2, &["in runners.config, line 14"]);
    init("runnerToken: \"glrt-do-not-print-me\nrunners: {}\n", &[]).expect(2, &["is not valid YAML"]);
    init("[[runners]]\nexecutor = \"docker\"\n", &[]).expect(2, &["no [runners.kubernetes] section"]);
}
