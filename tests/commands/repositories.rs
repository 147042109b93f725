//! `runner-gate check` on a GitOps repository.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cases::policy;
use crate::support::fixtures::*;
use crate::support::{repository, run_in, shipped_policy};

pub fn folder(files: &[(&str, &str)]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = dir.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, text)).unwrap();
    }
    dir
}

#[test]
fn templates_and_patches_are_counted_and_more_can_be_excluded() {
    let rollout = workload("Rollout", "canary", &intruder()).with(json!({"apiVersion": "argoproj.io/v1alpha1"}));
    let dir = folder(&[
        ("web/deployment.json", &workload("Deployment", "web", &nginx()).to_string()),
        ("chart/Chart.yaml", "name: web\n"),
        ("chart/templates/pod.yaml", "kind: Pod\n{{- if .Values.on }}\nspec: [\n"),
        ("prod/kustomization.yaml", "patches: [{path: scale.yaml}]\n"),
        ("prod/scale.yaml", "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {replicas: 3}\n"),
        ("drafts/rollout.json", &rollout.to_string()),
    ]);
    let check = |args: &[&str]| run_in(dir.path(), &[&["check"], args].concat(), b"");
    check(&[".", "--exclude=drafts"]).expect(0, &["Checked 1 object", "Skipped 2 files"]);
    let quiet = check(&[".", "--quiet"]).expect(1, &["rejected  Rollout default/canary", "names its taint"]);
    assert!(!quiet.stdout.contains("web") && !quiet.stdout.contains("Checked"), "{quiet:?}");
    assert_eq!(check(&[".", "--quiet", "--exclude=**/roll*.json"]).expect(0, &[]).stdout, "");
    check(&["chart/templates/pod.yaml"]).expect(2, &["helm template"]);
}

#[test]
fn an_object_is_judged_in_each_namespace_that_kustomize_gives_it() {
    let nightly = workload("CronJob", "nightly", &intruder()).with(json!({"metadata": {"namespace": "own"}}));
    let excepting = policy(json!({})).with(json!({"exceptions": [{"namespace": "prod", "reason": "Reports"}]}));
    let dir = folder(&[
        ("policy.json", &excepting.to_string()),
        ("repo/base/cron.json", &nightly.to_string()),
        ("repo/base/kustomization.yaml", "namespace: base\nresources: [cron.json]\n"),
        ("repo/prod/kustomization.yaml", "namespace: prod\nresources: [../base, ../loop]\n"),
        ("repo/test/kustomization.yaml", "\u{feff}namespace: test\r\nbases: [../base/]\r\n"),
        ("repo/loop/kustomization.yaml", "resources: [.]\n"),
    ]);
    let check = |args: &[&str]| run_in(dir.path(), &[&["check", "--policy=policy.json"], args].concat(), b"");
    check(&["repo"]).expect(1, &["admitted  CronJob prod/nightly", "rejected  CronJob test/nightly", "Checked 2 "]);
    check(&["repo", "--exclude=test"]).expect(0, &["Checked 1 "]);
    check(&["repo/base"]).expect(1, &["CronJob base/nightly"]);
    check(&["repo/base/cron.json"]).expect(1, &["CronJob own/nightly"]);
}

#[test]
fn a_runner_that_the_policy_drops_is_a_finding() {
    let release = json!({
        "apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "gitlab-runner", "namespace": "gitlab-runner"},
        "spec": {"chart": {"spec": {"chart": "gitlab-runner"}}, "values": {"rbac": {"create": true}}},
    });
    let other = policy(json!({"runners": [{"namespace": "elsewhere", "serviceAccount": "*"}]}));
    let dir = folder(&[("repo/runner.yaml", &release.to_string()), ("other.json", &other.to_string())]);
    run_in(dir.path(), &["check", "repo"], b"").expect(0, &["injected  Runner gitlab-runner/gitlab-runner", "ci-job"]);
    run_in(dir.path(), &["check", "repo", "--policy=other.json"], b"").expect(1, &["does not list this runner"]);
}

#[test]
fn the_policy_is_found_in_whatever_deploys_it() {
    let values = json!({"replicas": 3, "policy": {"mode": "warn"}});
    let holders: [Value; 4] = [
        values.clone(),
        json!({"kind": "ConfigMap", "data": {"policy.yaml": shipped_policy().replace("enforce", "warn")}}),
        json!({"kind": "HelmRelease", "spec": {"values": values}}),
        json!({"kind": "Application", "spec": {"source": {"helm": {"values": values.to_string()}}}}),
    ];
    for holder in holders {
        let dir = folder(&[("held.yaml", &format!("kind: Namespace\n---\n{holder}\n"))]);
        run_in(dir.path(), &["check", "--policy=held.yaml"], b"").expect(0, &["1 pool: ci (warn)"]);
    }
    for shipped in [
        "manifests/install.yaml",
        "manifests/chart/values.yaml",
        "examples/deploy/flux.yaml",
        "examples/deploy/argocd.yaml",
    ] {
        run_in(repository(), &["check", "--policy", shipped], b"").expect(0, &["is valid"]);
    }
    let dir = folder(&[("values.yaml", "policy: {mode: warn, pols: []}\n")]);
    run_in(dir.path(), &["check", "--policy=values.yaml"], b"")
        .expect(2, &["the policy that values.yaml deploys", "unknown key"]);
}

#[test]
fn a_slip_in_the_values_is_reported_at_its_line() {
    let dir = folder(&[("values.yaml", "policy:\n  version: 1\nmode: audit\n  pools: []\n")]);
    run_in(dir.path(), &["check", "--policy=values.yaml"], b"").expect(2, &["line 4"]);
}

#[test]
fn an_audit_pool_that_takes_anothers_jobs_gets_a_warning() {
    let runner = |account: &str, tier: &str| json!([{"namespace": "gitlab-runner", "serviceAccount": account, "podLabels": {"tier": tier}}]);
    let injecting = json!({"name": "ci", "runners": runner("*-runner", "a*")});
    for (runners, is_first, warns) in [
        (runner("gitlab-*", "*b"), true, true),
        (runner("gitlab-runner", "a"), true, true),
        (runner("gitlab-runner", "a"), false, false),
        (runner("*-manager", "a"), true, false),
        (runner("gitlab-*", "b*"), true, false),
    ] {
        let mut pools = [injecting.clone(), json!({"name": "new", "mode": "audit", "runners": runners})];
        pools.rotate_left(usize::from(is_first));
        let dir = folder(&[("policy.json", &json!({"version": 1, "pools": pools}).to_string())]);
        let ran = run_in(dir.path(), &["check", "--policy=policy.json"], b"").expect(0, &[]);
        assert_eq!(ran.stderr.contains(r#"takes from pool "ci" is not injected"#), warns, "{pools:?}");
    }
}

#[test]
fn a_mode_outside_the_policy_is_refused() {
    let release = json!({"kind": "HelmRelease", "spec": {"chart": {"spec": {"chart": "runner-gate"}}, "values": {"mode": "audit"}}});
    for holder in [json!({"mode": "audit", "policy": {"backstop": true}}), release] {
        let dir = folder(&[("values.yaml", &holder.to_string())]);
        run_in(dir.path(), &["check", "--policy=values.yaml"], b"").expect(2, &["mode is outside policy:"]);
    }
}
