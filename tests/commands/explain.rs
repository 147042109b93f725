//! `runner-gate explain --log`.

use serde_json::{Value, json};

use crate::support::fixtures::{JOB_SECRET, saved_log};
use crate::support::{Ran, repository, run_in};

fn explain(log: impl AsRef<[u8]>, args: &[&str]) -> Ran {
    let ran = run_in(repository(), &[&["explain", "--log=-"], args].concat(), log.as_ref());
    assert!(!format!("{ran:?}").contains(JOB_SECRET), "{ran:?}");
    ran
}

fn forbidden(account: &str, verb: &str, resource: &str, place: &str) -> String {
    format!(r#"User "system:serviceaccount:ci:{account}" cannot {verb} resource "{resource}" in API group "" {place}"#)
}

#[test]
fn each_known_text_gives_its_cause() {
    let no_right = forbidden("default", "list", "pods", r#"in the namespace "ci""#);
    let after_dpkg = format!("Preparing to unpack curl.deb\n{no_right}");
    let no_node =
        "Unschedulable: \"0/3 nodes are available: 3 Insufficient cpu.\"\nERROR: timed out waiting for pod to start";
    let cases = [
        ("step_script", &*no_right, "job_forbidden"),
        ("step_script", &after_dpkg, "job_forbidden"),
        ("prepare_script", &no_right, "manager_forbidden"),
        ("get_sources", "exec /usr/bin/dumb-init: exec format error", "wrong_architecture"),
        ("prepare_script", no_node, "unschedulable"),
        ("prepare_script", "ErrImagePull: fork/exec /usr/bin/unpigz: no such file or directory", "cannot_unpack"),
        (
            "prepare_script",
            r#"Internal error occurred: failed calling webhook "pods.example.com": timeout"#,
            "webhook_unreachable",
        ),
        (
            "prepare_script",
            r#"admission webhook "guard.runner-gate.internal" denied the request: runner-gate: no"#,
            "rejected",
        ),
    ];
    for (section, text, cause) in cases {
        let log = saved_log(section, text);
        let utf16: Vec<u8> = format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            log.clone().into_bytes(),
            log.replace('\n', "\r\n").into_bytes(),
            [b"\xff\n", log.as_bytes()].concat(),
            utf16,
        ] {
            let causes = explain(saved, &["-o=json"]).expect(1, &[]).json()["causes"].take();
            assert_eq!((&causes[0]["cause"], &causes[1]), (&json!(cause), &Value::Null), "{text}");
        }
    }
}

#[test]
fn it_says_when_nothing_is_wrong_and_when_it_cannot_tell() {
    explain(saved_log("step_script", "exec format error") + "Job succeeded\n", &[]).expect(0, &["succeeded"]);
    let unknown = explain(saved_log("step_script", "make: *** Error 2"), &[]).expect(2, &[]);
    assert!(unknown.stdout.contains("none of the texts"), "{unknown:?}");
}

#[test]
fn a_role_is_the_least_one_and_comes_with_its_risks() {
    let objects = |ran: &Ran| serde_saphyr::from_multiple::<Value>(&ran.stdout).unwrap();
    let secrets = forbidden("default", "list", "secrets", r#"in the namespace "ci""#);
    let ran = explain(saved_log("step_script", &secrets), &[]).expect(1, &["Every job", "the runner's token"]);
    assert_eq!(objects(&ran)[0]["rules"], json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]}]));

    let ran = explain(saved_log("step_script", &forbidden("1e3", "get", "nodes", "at the cluster scope")), &[]);
    let [role, binding] = &objects(&ran)[..] else { panic!("{ran:?}") };
    assert_eq!((&role["kind"], &binding["subjects"][0]["name"]), (&json!("ClusterRole"), &json!("1e3")));
    assert!(!ran.stdout.contains("token"), "{ran:?}");

    for forged in [
        forbidden("default", "*", "pods", "at the cluster scope"),
        forbidden("a", "get", "pods\", \"*", "at the cluster scope"),
    ] {
        assert!(!explain(saved_log("step_script", &forged), &[]).expect(2, &[]).stdout.contains("Role"));
    }
}

#[test]
fn a_role_that_opens_the_token_is_not_advised_and_a_pipe_does_not_hide_that() {
    let secrets = |account: &str| forbidden(account, "list", "secrets", r#"in the namespace "ci""#);
    let ran =
        explain(saved_log("step_script", &secrets("ci-job")), &[]).expect(1, &["only if no runner's manager is in ci"]);
    assert!(ran.stderr.contains("lets a job read the runner's token"), "{ran:?}");

    let ran = explain(saved_log("prepare_script", &secrets("default")), &[]);
    let ran = ran.expect(1, &["give the manager an account of its own"]);
    assert!(!ran.stdout.contains("Give jobs"), "{ran:?}");
}

#[test]
fn the_schedulers_reasons_are_listed_without_its_afterthoughts() {
    let said = "Unschedulable: \"0/3 nodes are available: 1 Insufficient cpu, 2 node(s) had untolerated taint \
        {a.b/c: d}. no new claims to deallocate, preemption: 0/3 nodes are available.\"\n\
        ERROR: timed out waiting for pod to start";
    assert_eq!(
        explain(saved_log("prepare_script", said), &["-o=json"]).json()["causes"][0]["details"],
        json!(["0/3 nodes are available: 1 Insufficient cpu", "2 node(s) had untolerated taint {a.b/c: d}"])
    );
}

#[test]
fn a_log_of_100_mb_is_read_to_its_end() {
    let noise = format!("2026-01-05T10:00:00.000000Z 01O {}\n", "compiling ".repeat(100)).repeat(100_000);
    explain(noise + &saved_log("step_script", "exec format error"), &[]).expect(1, &["another architecture"]);
}
