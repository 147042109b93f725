//! Every place that a runner's settings can come from. What was not read never becomes a fact.

use serde_json::{Value, json};

use crate::repositories::folder;
use crate::support::{Ran, run_in};

const TOLERATING: &str =
    "[[runners]]\n[runners.kubernetes]\nnamespace = 'jobs'\nnode_tolerations = {'dedicated=ci' = 'NoSchedule'}\n";

type Files<'a> = &'a [(&'a str, &'a str)];

fn run(files: &[(&str, &str)], args: &[&str]) -> Ran {
    run_in(folder(files).path(), args, b"")
}

/// Each runner of the draft as NAMESPACE/ACCOUNT, then its job namespaces and its pool's architecture; and the notes.
fn draft(files: &[(&str, &str)]) -> (String, String) {
    let ran = run(files, &["init", "--from=.", "-o=json"]).expect(0, &[]);
    let mut lines = Vec::new();
    for pool in ran.json()["pools"].as_array().unwrap() {
        for runner in pool["runners"].as_array().unwrap() {
            let parts =
                [&runner["namespace"], &runner["serviceAccount"], &runner["jobNamespaces"][0], &pool["jobs"]["arch"]];
            lines.push(parts.map(|part| part.as_str().unwrap_or("-")).join(" "));
        }
    }
    (lines.join("; "), ran.stderr)
}

fn release(values: Value) -> String {
    let chart = json!({"spec": {"chart": "gitlab-runner", "version": "0.86.0"}});
    json!({
        "apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease",
        "metadata": {"name": "gitlab-runner", "namespace": "ci"}, "spec": {"chart": chart, "values": values},
    })
    .to_string()
}

fn deployment(container: &str, rest: &str) -> String {
    format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: runner, namespace: ci}}\nspec:\n  template:\n    spec:\n      \
         containers: [{{name: runner, image: gitlab/gitlab-runner, {container}}}]\n      {rest}\n"
    )
}

fn config_map(name: &str, data: Value) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "ci"}, "data": data})
        .to_string()
}

#[test]
fn the_predicted_pod_is_the_one_that_a_real_runner_made() {
    let recordings = std::fs::read_dir(crate::support::repository().join("tests/recordings/settings")).unwrap();
    let paths: Vec<_> = recordings.map(|entry| entry.unwrap().path()).collect();
    assert!(paths.len() >= 6);
    for path in paths {
        let recording: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let args = ["check", "-n=gitlab-runner", "-o=json", "values.json"];
        let result = run(&[("values.json", &recording["values"].to_string())], &args).json()["results"][0].take();
        let (spec, made) = (&result["job"]["spec"], &recording["made"]);
        assert_eq!(result["namespace"], made["namespace"], "{path:?}");
        for field in ["serviceAccountName", "nodeSelector", "runtimeClassName"] {
            assert_eq!(spec[field], made[field], "{field} of {path:?}");
        }
        let keys: Value = spec["tolerations"].as_array().unwrap().iter().map(|each| each["key"].clone()).collect();
        assert_eq!(keys, made["tolerations"], "{path:?}");
        let (_, tag) = spec["containers"][1]["image"].as_str().unwrap().rsplit_once(':').unwrap();
        assert_eq!(tag.split('-').next(), made["helper"].as_str(), "{path:?}");
    }
}

#[test]
fn a_deployments_variables_count_only_where_it_registers() {
    let (account, mounted) =
        ("serviceAccountName: manager", "volumes: [{configMap: {name: config, defaultMode: 0755}}]");
    let variables = config_map("env", json!({"RUNNER_EXECUTOR": "kubernetes", "KUBERNETES_NAMESPACE": "from-env"}));
    let from_map = "envFrom: [{configMapRef: {name: env}}]";
    let overriding = format!("{from_map}, env: [{{name: KUBERNETES_NAMESPACE, value: own}}]");
    let with_config = format!("{account}\n      {mounted}");
    for (container, rest, key, jobs) in [
        (from_map, account, "unused.txt", "from-env"),
        (&overriding, account, "unused.txt", "own"),
        (from_map, &with_config, "config.toml.tmpl", "jobs"),
        (from_map, &with_config, "config.template.toml", "from-env"),
    ] {
        let (workload, config) = (deployment(container, rest), config_map("config", json!({key: TOLERATING})));
        let (found, _) = draft(&[("a.yaml", &workload), ("b.json", &variables), ("c.json", &config)]);
        assert_eq!(found, format!("ci manager {jobs} amd64"), "{container} with {key}");
    }
    let bare = config_map("config", json!({"config.toml": "[[runners]]\n[runners.kubernetes]\n"}));
    assert_eq!(draft(&[("a.json", &bare)]).0, "ci *gitlab-runner* default amd64");
}

#[test]
fn references_to_files_nearby_are_followed() {
    let (plain, values) = (
        release(json!({"rbac": {"create": true}})),
        "gitlabUrl: a\nrbac: {create: true}\nextraEnv: {KUBERNETES_HELPER_IMAGE: 'h:arm64-v1'}",
    );
    let from_values =
        plain.replace("\"values\":", "\"valuesFrom\":[{\"kind\":\"ConfigMap\",\"name\":\"v\"}],\"values\":");
    let argo = "kind: Application\nmetadata: {name: a}\nspec:\n  destination: {namespace: ci}\n  \
        sources: [{chart: gitlab-runner, helm: {valueFiles: [$values/runner/values.yaml]}}]";
    let flux =
        "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nspec: {path: ./runner, targetNamespace: b}";
    let generated = "resources: [r.json]\nconfigMapGenerator: [{name: v, files: [values.yaml=own.yaml]}]";
    let charts = "namespace: c\nhelmCharts: [{name: gitlab-runner, releaseName: builds, valuesFile: values.yaml}]";
    let long = plain
        .replace("\"chart\":{", "\"targetNamespace\":\"gitlab-runner-production-and-staging-clusters\",\"chart\":{");
    let operator = "apiVersion: apps.gitlab.com/v1beta2\nkind: Runner\nmetadata: {name: a, namespace: ci}\nspec: {serviceaccount: m, config: c}";
    let config = config_map("c", json!({"config.toml": TOLERATING}));
    let cases: [(Files<'_>, &str); 9] = [
        (&[("r.json", &plain), ("kustomization.yaml", "namespace: a\nresources: [r.json]")], "a gitlab-runner - amd64"),
        (&[("runner/r.json", &plain), ("clusters/prod.yaml", flux)], "b gitlab-runner - amd64"),
        (&[("apps/a.yaml", argo), ("runner/values.yaml", values)], "ci a-gitlab-runner - arm64"),
        (
            &[("r.json", &from_values), ("own.yaml", values), ("kustomization.yaml", generated)],
            "ci gitlab-runner - arm64",
        ),
        (&[("kustomization.yaml", charts), ("values.yaml", values)], "c builds-gitlab-runner - arm64"),
        (
            &[("r.json", &long)],
            "gitlab-runner-production-and-staging-clusters gitlab-runner-production-and-staging-clu-9a8f0d2bcfee - amd64",
        ),
        (&[("r.yaml", operator), ("c.json", &config)], "ci m jobs -"),
        (
            &[("r.yaml", "chart: gitlab-runner\nnamespace: d\nvalues: {rbac: {create: true}}")],
            "d *gitlab-runner* - amd64",
        ),
        (&[("r.yaml", "gitlabUrl:\u{a0}a\nserviceAccount:\n\u{a0}\u{a0}name:\u{a0}m")], "gitlab-runner m - amd64"),
    ];
    for (files, expected) in cases {
        assert_eq!(draft(files).0, expected, "{files:?}");
    }
}

#[test]
fn what_was_not_read_is_named_and_neither_drafted_nor_passed() {
    let (base, patch) = (release(json!({"rbac": {"create": true}})), release(json!({"gitlabUrl": "a"})));
    let overlay = [
        ("base/r.json", &*base),
        ("base/kustomization.yaml", "resources: [r.json]"),
        ("prod/r.json", &patch),
        ("prod/kustomization.yaml", "resources: [../base]\npatches: [{path: r.json}]"),
    ];
    let from_secret = base.replace("\"values\":", "\"valuesFrom\":[{\"kind\":\"Secret\",\"name\":\"v\"}],\"values\":");
    let no_account = deployment("", "");
    let cases: [(Files<'_>, &str, &str); 4] = [
        (&overlay, "ci gitlab-runner - -", "`kustomize build ./prod`"),
        (&[("r.json", &from_secret)], "ci gitlab-runner - -", "Could not read its valuesFrom Secret v"),
        (&[("r.json", &patch)], "ci gitlab-runner - amd64", "none is set and any pod can use default"),
        (&[("r.yaml", &no_account)], "ci *gitlab-runner* - -", "Its config.toml"),
    ];
    let anyone = "{version: 1, pools: [{name: ci, runners: [{namespace: ci, serviceAccount: '*'}]}]}";
    for (files, expected, note) in cases {
        let (found, notes) = draft(files);
        assert!(found == expected && notes.contains(note), "{found}\n{notes}");
        let files = [files, &[("policy.txt", anyone)]].concat();
        run(&files, &["check", "--policy=policy.txt", "."]).expect(1, &["unknown  Runner", "could not tell"]);
        run(&files, &["check", "--policy=policy.txt", "--as=system:serviceaccount:ci:m", "."]).expect(0, &["injected"]);
    }
    let values = [("values.yaml", "gitlabUrl: a\nrbac: {create: true}")];
    run(&values, &["check", "."]).expect(1, &["could not tell", "--namespace"]);
    run(&values, &["check", "-n=gitlab-runner", "."]).expect(0, &["injected"]);
}

#[test]
fn what_may_change_a_job_is_noted() {
    for (setting, arch, note) in [
        ("helper_image_autoset_arch_and_os = true", "-", "whichever node the manager runs on"),
        ("node_selector = {'beta.kubernetes.io/arch' = 'arm64'}", "arm64", "its helper image is for amd64"),
        ("node_tolerations_overwrite_allowed = '.*'", "amd64", "A job may set its own tolerations"),
        ("runtime_class_name = 'gvisor'", "amd64", "RuntimeClass gvisor was not read"),
        ("pod_spec = [{patch_path = '/a.yaml'}]", "amd64", "pod_spec cannot be known"),
    ] {
        let config = format!("[[runners]]\n[runners.kubernetes]\n{setting}");
        let (found, notes) =
            draft(&[("r.json", &release(json!({"rbac": {"create": true}, "runners": {"config": config}})))]);
        assert!(found.ends_with(&format!("- {arch}")) && notes.contains(note), "{setting}: {found}\n{notes}");
    }
    let overriding = release(json!({"rbac": {"create": true}, "runners": {"configOverride": TOLERATING}}));
    for (version, jobs) in [("0.86.0", "-"), ("0.88.0", "jobs")] {
        let (found, notes) = draft(&[("r.json", &overriding.replace("0.86.0", version))]);
        assert!(found == format!("ci gitlab-runner {jobs} amd64") && notes.contains("configOverride"), "{found}");
    }
}

#[test]
fn all_that_an_overlay_renders_is_read_from_stdin() {
    let padding = format!("---\n{}\n", config_map("other", json!({"a": "b".repeat(400_000)}))).repeat(4);
    let rendered = format!("{padding}---\n{}\n", release(json!({"serviceAccount": {"name": "manager"}})));
    run_in(folder(&[]).path(), &["init", "--from=-"], rendered.as_bytes()).expect(0, &["serviceAccount: \"manager\""]);
    run_in(folder(&[]).path(), &["check", "-"], rendered.as_bytes()).expect(1, &["does not list this runner"]);
}

#[test]
fn other_tools_files_are_refused_by_name_or_passed_over() {
    for (name, text, tool) in [
        ("main.tf", "resource \"helm_release\" \"a\" {\n  chart = \"gitlab-runner\"\n}\n", "Terraform"),
        ("fleet.yaml", "helm: {chart: gitlab-runner, values: {gitlabUrl: a}}", "Fleet"),
    ] {
        for args in [["init", "--from", name], ["check", "--quiet", name], ["init", "--from", "."]] {
            let ran = run(&[(name, text)], &args).expect(2, &[]);
            assert!(ran.stderr.contains(tool) && ran.stderr.contains("helm get manifest"), "{ran:?}");
        }
    }
    let others = [
        ("a.yaml", "kind: CronJob\nschedule: a"),
        ("b.yaml", "template: {spec: {containers: []}}"),
        ("c.yaml", "\0GITCRYPT\0"),
    ];
    run(&others, &["check", "."]).expect(0, &["Skipped 3 files"]);
}
