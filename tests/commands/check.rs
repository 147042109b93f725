//! `runner-gate check`, and the other commands that need no cluster.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::cases::offline::engine_on;
use crate::cases::{self, Action, offline};
use crate::support::fixtures::*;
use crate::support::{Ran, repository, run_in, shipped_policy};

fn check(args: &[&str], stdin: impl AsRef<[u8]>) -> Ran {
    run_in(repository(), &[&["check"], args, &["-"]].concat(), stdin.as_ref())
}

fn verdicts(ran: &Ran) -> Vec<String> {
    ran.json()["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|each| format!("{} {}", each["verdict"].as_str().unwrap(), each["name"].as_str().unwrap()))
        .collect()
}

const CHART: &str = "\
---
# Source: shop/templates/empty.yaml
---
apiVersion: v1
kind: Service
metadata: {name: web}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels: &labels {app: web, app: web}
spec:
  template:
    metadata: {labels: *labels, creationTimestamp: null}
    spec: &pod
      nodeSelector:
      containers: [{name: web, image: nginx}]
      tolerations:
        - {key: dedicated, value: gitlab-runner}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: custom}
spec: {tasks: []}
---
apiVersion: v1
kind: PodList
items:
  - metadata: {name: plain}
    spec: &plain {containers: [{name: a, image: a}]}
  - metadata: {name: add-on}
    spec:
      <<: *plain
      tolerations: [{operator: Exists}]
";

#[test]
fn it_reads_manifests_as_people_save_them() {
    let utf16: Vec<u8> =
        format!("\u{feff}{CHART}").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let objects = [workload("Deployment", "web", &intruder()), nginx().named("plain"), tolerate_all().named("add-on")];
    let inputs = [
        CHART.into(),
        format!("\u{feff}{}", CHART.replace('\n', "\r\n")).into_bytes(),
        utf16,
        json!({"kind": "List", "items": objects}).to_string().into_bytes(),
        json!(objects).to_string().into_bytes(),
        objects.map(|object| format!("{object:#}\n")).concat().into_bytes(),
    ];
    for input in inputs {
        assert_eq!(
            verdicts(&check(&["-o", "json"], input).expect(1, &[])),
            ["rejected web", "admitted plain", "steered add-on"]
        );
    }
    check(&[], CHART).expect(
        1,
        &[
            "rejected  Deployment default/web  (stdin)",
            "spec.tolerations[0] names its taint",
            "Checked 3 objects",
            "Ignored 2",
        ],
    );
}

#[test]
fn it_shows_a_jobs_diff_and_what_it_could_not_know() {
    let says = [
        "injected  Pod gitlab-runner/runner-2yuzdyea",
        "+   serviceAccountName: ci-job",
        "+     kubernetes.io/arch: amd64",
        "unknown offline: who creates it; taken to be a listed runner",
        "unknown offline: whether account ci-job exists",
    ];
    let ran = check(&["-n", "gitlab-runner"], job().to_string()).expect(0, &says);
    assert!(!ran.stdout.contains(JOB_SECRET));
    check(&["-n", "gitlab-runner", "--as", DEVELOPER], job().to_string()).expect(0, &["admitted"]);
    check(&[], job().to_string()).expect(0, &["admitted", "no listed runner has jobs in this namespace"]);
    check(&[], nginx().with_spec(json!({"nodeName": "ci-1"})).to_string())
        .expect(0, &["whether node ci-1 belongs to a pool"]);
    check(&[], review(&RUNNER.into(), "gitlab-runner", &job(), None).to_string()).expect(0, &["injected"]);
    check(&[], review(&DEVELOPER.into(), "apps", &intruder(), Some(&nginx())).to_string())
        .expect(1, &["out of the update"]);
    check(&[], nginx().named("a\u{1b}[2J").to_string()).expect(0, &[r"a\u{1b}[2J"]);
}

#[test]
fn it_rejects_exactly_what_the_engine_rejects_without_nodes() {
    let dir = tempfile::tempdir().unwrap();
    let cases =
        cases::all().into_iter().filter(|case| matches!(case.action, Action::Create) && case.object["kind"] == "Pod");
    for case in cases {
        fs::write(dir.path().join("policy.json"), case.policy.to_string()).unwrap();
        let groups = case.requester.groups.iter().flat_map(|group| ["--as-group", group]);
        let args =
            ["check", "--policy=policy.json", "-o=json", "-n", case.namespace, "--as", &case.requester.user, "-"]
                .into_iter()
                .chain(groups);
        let result =
            run_in(dir.path(), &args.collect::<Vec<_>>(), case.object.to_string().as_bytes()).json()["results"][0]
                .take();
        let seen =
            offline::create(&engine_on(&case.policy, &[]).unwrap(), &case.requester, case.namespace, &case.object);
        assert_eq!(result["verdict"] == "rejected", seen.result.is_err(), "{}: {result}", case.name);
    }
}

#[test]
fn a_syntax_error_deep_in_a_file_has_one_place() {
    let dir = tempfile::tempdir().unwrap();
    let ran = run_in(dir.path(), &["check", "-"], b"kind: Pod\nspec:\n  containers:\n    - \"web\n").expect(2, &[]);
    assert!(ran.stderr.ends_with(": unclosed quote at line 4, column 7\n"), "{ran:?}");
}

#[test]
fn a_bad_file_is_named_and_the_others_are_still_checked() {
    let dir = tempfile::tempdir().unwrap();
    let files = [
        ("app/a.yaml", "kind: Pod\nspec: [\n".to_owned()),
        ("app/b.json", intruder().with_spec(json!({"nodeSelector": {"gpu": true}})).to_string()),
        ("app/deep/c.YML", nginx().to_string()),
        ("app/notes.txt", "not: [yaml".to_owned()),
        ("app/.git/d.yaml", "not: [yaml".to_owned()),
    ];
    for (path, text) in files.map(|(name, text)| (dir.path().join(name), text)) {
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
    let errors = [
        "app/a.yaml: ",
        "line 2",
        "app/b.json: object 1: spec.nodeSelector.gpu: invalid type",
        "cannot read gone.yaml",
    ];
    let ran = run_in(dir.path(), &["check", "app", "gone.yaml"], b"").expect(2, &errors);
    assert!(
        ran.stdout.contains("admitted  Pod default/nginx  (app/deep/c.YML)") && ran.stderr.lines().count() == 3,
        "{ran:?}"
    );
    check(&[], intruder().with(json!({"kind": "pod"})).to_string()).expect(2, &["its kind \"pod\" is not one"]);
    for stray_line in ["// exported", "Saved from the cluster"] {
        check(&[], format!("{stray_line}\n{}", intruder())).expect(2, &["stdin: document 1 is plain text"]);
    }
    check(&[], format!("# exported\n{}", intruder())).expect(1, &["rejected"]);
    check(&[], "# nothing\n---\n").expect(2, &["no Kubernetes objects"]);
    check(&[], vec![b' '; (64 << 20) + 1]).expect(2, &["limit of 64 MiB"]);
}

#[test]
fn with_no_file_it_validates_the_policy_and_audit_mode_still_gives_findings() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("audit.yaml"), shipped_policy().replace("enforce", "audit")).unwrap();
    fs::write(dir.path().join("bad.yaml"), "version: 1\npols: []\n").unwrap();
    run_in(dir.path(), &["check", "--policy", "audit.yaml"], b"")
        .expect(0, &["audit.yaml is valid, with 1 pool: ci (audit)"]);
    fs::write(dir.path().join("group.yaml"), shipped_policy() + "exempt: {groups: ['system:serviceaccounts:db']}\n")
        .unwrap();
    run_in(
        dir.path(),
        &["check", "--policy=group.yaml", "--as=system:serviceaccount:db:operator", "-"],
        intruder().to_string().as_bytes(),
    )
    .expect(0, &["admitted"]);
    run_in(dir.path(), &["check", "--policy", "bad.yaml"], b"").expect(2, &["bad.yaml:2: unknown key \"pols\""]);
    run_in(dir.path(), &["check", "--policy", "audit.yaml", "-"], intruder().to_string().as_bytes())
        .expect(1, &["admitted", "would reject"]);
}

#[test]
fn the_built_in_policy_and_the_committed_schema_match_what_ships() {
    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    let parse = |text: &str| serde_saphyr::from_str::<Value>(text).unwrap();
    assert_eq!(parse(&read("src/engine/policy/default.yaml")), parse(&shipped_policy()));
    let schema =
        run_in(repository(), &["schema"], b"").expect(0, &["daemonSetNamespaces", "\"additionalProperties\": false"]);
    assert!(
        schema.stdout == read("manifests/policy.schema.json"),
        "run `runner-gate schema > manifests/policy.schema.json`"
    );
}

#[test]
fn completions_certs_and_a_missing_cluster() {
    let dir = tempfile::tempdir().unwrap();
    let run = |args: &[&str]| run_in(dir.path(), args, b"");
    for shell in ["bash", "zsh", "fish"] {
        run(&["completions", shell]).expect(0, &["doctor", "kubeconfig"]);
    }
    run(&["certs", "--host", "gate.example.com"]).expect(0, &["runner-gate.runner-gate.svc, gate.example.com"]);
    let key = dir.path().join("certs/tls.key");
    let first = fs::read(&key).unwrap();
    run(&["certs"]).expect(2, &["pass --force"]);
    assert_eq!(
        (fs::read(&key).unwrap(), fs::metadata(&key).unwrap().permissions().mode() & 0o777),
        (first.clone(), 0o600)
    );
    run(&["certs", "--force"]).expect(0, &[]);
    assert_ne!(fs::read(&key).unwrap(), first);
    for command in ["init", "doctor", "scan"] {
        run(&[command]).expect(2, &["no cluster found; set KUBECONFIG"]);
    }
}

#[test]
fn ordinary_yaml_meets_no_limit_of_the_parser() {
    let pod = intruder();
    let merges: String = (0..12_000).map(|index| format!("  k{index}: {{<<: *base}}\n")).collect();
    for text in [
        format!("kind: List\nitems:\n{}- {pod}\n", "# retired\n".repeat(500)),
        format!("{}--- {pod}\n", "--- {kind: Service}\n".repeat(2000)),
        format!("kind: Values\nbase: &base {{a: 1}}\nlimit: .inf\nall:\n{merges}--- {pod}\n"),
        format!("kind: Schema\nspec: {}1{}\n--- {pod}\n", "{a: ".repeat(100), "}".repeat(100)),
    ] {
        check(&[], text).expect(1, &["rejected  Pod default/nginx"]);
    }
    let doubling: String = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    check(&[], format!("a0: &a0 x\n{doubling}")).expect(2, &["stdin: "]);
}

#[test]
fn only_an_object_that_is_judged_has_a_limit_on_its_values() {
    let padding = json!({"status": {"conditions": vec![json!({"type": "a"}); 20_000]}});
    check(&[], nginx().with(padding.clone()).to_string()).expect(2, &["over 25000 values"]);
    check(&[], padding.with(json!({"apiVersion": "example.com/v1", "kind": "Report"})).to_string())
        .expect(0, &["Ignored 1"]);
    let script = json!({"metadata": {"annotations": {"script": "\\\"{[,".repeat(20_000)}}});
    check(&[], nginx().with(script).to_string()).expect(0, &["admitted"]);
}

#[test]
fn a_no_break_space_in_a_value_stays() {
    let name = "a\u{a0}b";
    assert_eq!(check(&["-o=json"], nginx().named(name).to_string()).json()["results"][0]["name"], name);
}

#[test]
fn a_policy_past_the_limits_loads_with_a_warning_of_what_is_lost() {
    let dir = tempfile::tempdir().unwrap();
    let warnings = |pools: usize| {
        fs::write(dir.path().join("policy.json"), large_policy(pools, 1, 1).to_string()).unwrap();
        run_in(dir.path(), &["check", "--policy=policy.json"], b"").expect(0, &["is valid"]).stderr
    };
    assert_eq!(warnings(200), "");
    assert!(warnings(201).contains("201 pools, over the limit of 200"));
    assert!(warnings(280).contains("its backstop is larger than etcd stores by default, so it will not judge updates"));
    assert!(warnings(500).contains("so it will stay lifted"));
}
