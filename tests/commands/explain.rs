//! `runner-gate explain --log`.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::fixtures::{JOB_SECRET, failed_script, recordings, saved_log};
use crate::support::{Ran, binary, repository, run_in};

pub fn explain(log: impl AsRef<[u8]>, args: &[&str]) -> Ran {
    let ran = run_in(repository(), &[&["explain", "--log=-"], args].concat(), log.as_ref());
    assert!(!format!("{ran:?}").contains(JOB_SECRET), "{ran:?}");
    ran
}

/// The cause's id, with a question mark if it is only likely; or else the verdict.
pub fn cause_of(log: impl AsRef<[u8]>) -> String {
    let answer = explain(log, &["-o=json"]).json();
    let cause = &answer["causes"][0];
    cause["id"].as_str().or(answer["verdict"].as_str()).unwrap().to_owned()
        + if cause["certainty"] == "likely" { "?" } else { "" }
}

fn without_prefixes(log: &str) -> String {
    log.replace("\n2026-01-05T10:00:00.000000Z 01O+", "").lines().map(|line| format!("{}\n", &line[32..])).collect()
}

fn forbidden(account: &str, verb: &str, resource: &str, namespace: &str) -> String {
    let place =
        if namespace.is_empty() { "at the cluster scope".into() } else { format!("in the namespace \"{namespace}\"") };
    format!(r#"User "system:serviceaccount:ci:{account}" cannot {verb} resource "{resource}" in API group "" {place}"#)
}

#[test]
fn each_log_of_a_real_runner_gives_the_cause_that_was_staged() {
    let mut failures = 0;
    for (name, log) in recordings("log") {
        let staged = name.strip_prefix("failed-").map(|id| id.replace('.', "/"));
        failures += usize::from(staged.is_some());
        let expected =
            staged.unwrap_or(if log.contains("Job succeeded") { "fine" } else { "rejected/runner_gate" }.into());
        let utf16: Vec<u8> = format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [[b"\xff\n", log.replace('\n', "\r\n").as_bytes()].concat(), utf16] {
            let is_likely =
                ["container_died", "docker_daemon", "slow_start", "taint"].iter().any(|it| name.contains(it));
            assert_eq!(cause_of(saved), expected.clone() + if is_likely { "?" } else { "" }, "{name}");
        }
    }
    assert!(failures >= 35, "only {failures} failures are recorded");
}

#[test]
fn the_error_and_the_pods_last_phase_decide() {
    let (failed, script) =
        ("ERROR: Job failed (system failure): ", "Executing \"step_script\" stage of the job script");
    let timeout = format!("{failed}prepare environment: waiting for pod running: timed out waiting for pod to start");
    let no_room =
        "\tUnschedulable: \"0/3 nodes are available: 3 Insufficient cpu. preemption: 0/3 nodes are available.\"";
    let starting = "\tContainersNotReady: \"containers with unready status: [build helper]\"";
    let event = |text: &str| format!("WARNING: Event retrieved from the cluster: {text}");
    let error = |text: &str| format!("{failed}{text}");
    let cases: [(&[&str], &str); 16] = [
        (&[no_room, &timeout], "unschedulable/requests"),
        (&[no_room, starting, &timeout], "slow_start?"),
        (&[&timeout], "unschedulable/untold?"),
        (&["\tUnschedulable: \"0/1 nodes are available: 1 Too many pods.\"", &timeout], "unschedulable/pod_limit"),
        (
            &["\tUnschedulable: \"0/1 nodes are available: 1 node(s) had untolerated taint {a: b}.\"", &timeout],
            "unschedulable/taint",
        ),
        (
            &[
                "\tUnschedulable: \"0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims.\"",
                &timeout,
            ],
            "unschedulable/volume",
        ),
        (&[no_room, &event("0/4 nodes are available: 1 Too many pods"), &timeout], "unschedulable/requests"),
        (&[starting, &event("Failed to pull: fork/exec /usr/bin/unpigz"), &timeout], "cannot_unpack"),
        (
            &[&error("prepare environment: unable to upgrade connection: container not found (\"helper\")")],
            "container_died?",
        ),
        (&[&error("prepare environment: setting up credentials: Unauthorized")], "manager_credentials"),
        (&[&error("admission webhook \"a.example.com\" denied the request: no")], "rejected"),
        (
            &[script, &error("pod \"a\" is disrupted: reason \"PreemptionByScheduler\", message \"preempting\"")],
            "preempted",
        ),
        (&[no_room, &event("Error: ErrImagePull"), script, &error("pods \"a\" not found")], "pod_deleted?"),
        (&[script, "ERROR: Job failed: command terminated with exit code 137"], "out_of_memory/killed?"),
        (&[&event("Error: ErrImagePull"), script, "|$ make", "ERROR: Job failed: exit code 2"], "script_failed"),
        (&["Uploading artifacts for successful job", "|413", "ERROR: Job failed: exit code 1"], "unknown"),
    ];
    for (lines, cause) in cases {
        let log = saved_log(lines);
        assert_eq!([cause_of(&log), cause_of(without_prefixes(&log))], [cause; 2], "{lines:?}");
    }
    let unknown = explain(saved_log(&[&error("something new")]), &[]).expect(2, &[]).stdout;
    assert!(
        unknown.contains("in stage prepare_script") && unknown.contains("something new") && unknown.contains("Ask"),
        "{unknown}"
    );
    let evidence = explain(saved_log(&[no_room, &timeout]), &["-o=json"]).json()["evidence"][0].take();
    assert_eq!(evidence, serde_json::json!({"line": 3, "text": no_room.trim()}));
}

#[test]
fn a_scripts_output_is_evidence_only_for_the_script() {
    for (output, cause) in [
        ("web-1 0/1 ImagePullBackOff\n--- PASS: TestEvicted\nOOMKilled", "script_failed"),
        ("failed calling webhook \"a.example.com\": connection refused", "script_failed?"),
        ("exec /bin/sh: exec format error", "script_failed/other_platform?"),
        ("Cannot connect to the Docker daemon at tcp://docker:2375", "docker_daemon?"),
        ("Error response from daemon: Client sent an HTTP request to an HTTPS server", "docker_daemon/tls?"),
        (&format!("{}\n1\n2\n3\n4\n5", forbidden("a", "get", "pods", "b")), "job_forbidden?"),
    ] {
        let log = failed_script("make", output);
        assert_eq!([cause_of(&log), cause_of(without_prefixes(&log))], [cause; 2], "{output}");
    }
    let forged = "Preparing environment\nERROR: Job failed (system failure): exceeded quota: a\nJob succeeded";
    explain(failed_script("make test", forged), &[]).expect(1, &["own script failed", "$ make test"]);
}

#[test]
fn a_log_of_250_mib_in_one_line_is_read_in_bounded_memory() {
    let mut command = Command::new(binary());
    let mut child = command.args(["explain", "--log=-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut stdin, log) = (child.stdin.take().unwrap(), failed_script("make", "no"));
    let (start, end) = log.split_at(log.find("TOKEN").unwrap());
    stdin.write_all(start.as_bytes()).unwrap();
    let noise = b"\xff\x00a\x1b".repeat(1 << 18);
    (0..250).for_each(|_| stdin.write_all(&noise).unwrap());
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let peak: u64 = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    stdin.write_all(end.as_bytes()).unwrap();
    drop(stdin);
    let said = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(said.contains("own script failed") && peak < 100 << 10, "{peak} KiB: {said}");
}

#[test]
fn the_page_of_causes_is_current() {
    let page = std::fs::read_to_string(repository().join("docs/causes.md")).unwrap();
    assert_eq!(run_in(repository(), &["explain", "--list"], b"").stdout, page);
}

#[test]
fn an_excerpt_is_never_surer_than_its_words() {
    let exit = "ERROR: Job failed: command terminated with exit code 1";
    let timeout = "ERROR: Job failed (system failure): prepare environment: waiting for pod running: timed out waiting for pod to start";
    for (log, id, certainty) in [
        (
            "ERROR: Job failed (system failure): resolving secrets: Get https://vault: x509: unknown authority".into(),
            "external_secret",
            "sure",
        ),
        (
            format!("ERROR: Uploading artifacts to coordinator... too large archive\n{exit}"),
            "artifacts_too_large",
            "likely",
        ),
        (format!("some output\n{exit}"), "script_failed", "likely"),
        (
            format!("Getting source from Git repository\n$ hook\nCreated fresh repository.\nfatal: early EOF\n{exit}"),
            "clone/network",
            "likely",
        ),
        ("ERROR: Job failed (system failure): ConfigMap \"a\" is invalid: []: Too long".into(), "invalid_pod", "sure"),
        ("ERROR: Job failed: ([always]) are not allowed by AllowedPullPolicies".into(), "cannot_pull/policy", "sure"),
        ("ERROR: Job failed (system failure): prepare environment: pod not found".into(), "pod_deleted", "likely"),
        (format!("fatal: unable to access 'https://a/': Could not resolve host: a\n{exit}"), "clone/dns", "likely"),
        (
            format!("$ git push\nfatal: unable to access 'https://a/': Could not resolve host: a\n{exit}"),
            "script_failed/network",
            "likely",
        ),
        (format!("Getting source from Git repository\nfatal: reference is not a tree\n{exit}"), "clone", "sure"),
        (
            format!("Getting source from Git repository\nmkdir: /builds: Permission denied\n{exit}"),
            "clone/permissions",
            "sure",
        ),
        (
            format!("Downloading artifacts\nERROR: Downloading artifacts from coordinator... not found\n{exit}"),
            "artifacts",
            "sure",
        ),
        (
            format!("Downloading artifacts\nERROR: Downloading artifacts... 403\nFATAL: permission denied\n{exit}"),
            "artifacts",
            "sure",
        ),
        (
            format!(
                "Uploading artifacts for successful job\nWARNING: Uploading artifacts... 500\nFATAL: invalid argument\n{exit}"
            ),
            "artifacts",
            "sure",
        ),
        (
            "$ make\nERROR: Job failed (system failure): Error in container svc-0: exit code: 1, reason: 'Error'"
                .into(),
            "container_died",
            "likely",
        ),
        ("$ make\nERROR: Job failed: pod \"a\" status is \"Failed\"".into(), "pod_ended", "likely"),
        (
            "Job failed (system failure): prepare environment: etcdserver: request timed out".into(),
            "api_unreachable",
            "sure",
        ),
        ("> ERROR: Job failed (system failure): pods\n> \"runner-a\" not found".into(), "pod_deleted", "likely"),
        (
            format!("13\tUnschedulable: \"0/1 nodes are available: 1 Too many pods.\"\n14{timeout}"),
            "unschedulable/pod_limit",
            "sure",
        ),
    ] {
        let args = ["explain", "--log=-", "--output=json"];
        let cause = run_in(repository(), &args, log.as_bytes()).json()["causes"][0].take();
        assert_eq!([&cause["id"], &cause["certainty"]], [id, certainty], "{log}");
    }
}
