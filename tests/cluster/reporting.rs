//! The audit log, the metrics and the API server's audit annotations.

use std::io::Read;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Server, Tls, eventually, post, shipped_policy};

#[test]
fn each_decision_is_one_log_line_and_one_count_and_what_is_held_back_is_annotated() {
    let dir = tempfile::tempdir().unwrap();
    let (rules, log) = (dir.path().join("rules.json"), dir.path().join("audit.log"));
    let pods = json!({"level": "Metadata", "verbs": ["create"], "resources": [{"resources": ["pods"]}]});
    std::fs::write(&rules, json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [pods]}).to_string())
        .unwrap();
    let cluster = cluster_of(
        &nodes(),
        &[&format!("--audit-policy-file={}", rules.display()), &format!("--audit-log-path={}", log.display())],
    );
    let server = Server::start(&cluster, &shipped_policy(), &[]);
    let (runner, developer) = (cluster.api.acting_as(RUNNER), cluster.api.acting_as(DEVELOPER));
    let only_line_about = |name: &str| {
        let mut lines = server.audit_of(name);
        assert_eq!(lines.len(), 1, "{lines:?}");
        let line = lines.remove(0);
        assert!(line["uid"].as_str().unwrap().len() == 36 && line["time"].as_str().unwrap().ends_with('Z'), "{line}");
        line.with(json!({"uid": null, "time": null}))
    };

    runner.create_pod("gitlab-runner", &job()).ok();
    let injected = json!({
        "event": "decision", "action": "inject", "applied": true, "mode": "enforce", "pool": "ci", "reason": "job",
        "message": "label runner-gate/pool=ci, toleration dedicated=gitlab-runner:NoExecute, node selector kubernetes.io/arch=amd64, \
                    preferred affinity for dedicated=gitlab-runner, service account ci-job",
        "requester": RUNNER, "namespace": "gitlab-runner", "kind": "Pod", "name": JOB_NAME, "operation": "CREATE", "dryRun": false,
        "project": "158", "jobUrl": JOB_URL,
    });
    assert_eq!(only_line_about(JOB_NAME), injected);

    let forged = "https://x\"}\n{\"event\":\"forged\"}";
    let prefix = "runner-old-project-9-concurrent-0";
    let odd_job = job().with(json!({
        "metadata": {"name": null, "generateName": prefix, "annotations": {"job.runner.gitlab.com/url": forged}},
    }));
    runner.try_pod("gitlab-runner", &odd_job.with_spec(json!({"serviceAccountName": "deployer"}))).ok();
    let line = only_line_about(prefix);
    assert_eq!(
        (&line["dryRun"], &line["jobUrl"], &line["skipped"][0]["reason"]),
        (&json!(true), &json!(forged), &json!("conflict"))
    );

    developer.create_pod("apps", &intruder().named("rejected")).assert_rejected("names its taint");
    server.set_policy(&cluster, &shipped_policy().replace("mode: enforce", "mode: audit"));
    developer.create_pod("apps", &intruder().named("audited")).ok();
    runner.try_pod("gitlab-runner", &job().named("runner-a-project-1-concurrent-0-x")).ok();
    let summary =
        |line: Value| json!([line["action"], line["applied"], line["mode"], line["reason"], line["requester"]]);
    assert_eq!(summary(only_line_about("rejected")), json!(["reject", true, "enforce", "aims_at_pool", DEVELOPER]));
    assert_eq!(summary(only_line_about("audited")), json!(["reject", false, "audit", "aims_at_pool", DEVELOPER]));
    for annotation in ["guard.runner-gate.internal/held-back", "inject.runner-gate.internal/held-back"] {
        eventually(annotation, || {
            std::fs::read_to_string(&log)
                .unwrap()
                .contains(&format!(r#""{annotation}":"pool \"ci\" is in audit mode, and would"#))
        });
    }

    let decisions = |labels: &[&str]| server.metric("runner_gate_decisions_total", labels);
    assert_eq!(decisions(&[r#"action="inject""#, r#"applied="true""#, r#"dry_run="false""#]), 1.0);
    assert_eq!(decisions(&[r#"action="skip""#, r#"reason="conflict""#]), 1.0);
    assert_eq!(decisions(&[r#"action="reject""#, r#"applied="false""#, r#"mode="audit""#, r#"pool="ci""#]), 1.0);
    assert_eq!(server.metric("runner_gate_reviews_total", &[r#"result="rejected""#]), 1.0);
    let metrics = server.admin("/metrics").unwrap();
    assert!(["forged", "apps", DEVELOPER, prefix].iter().all(|text| !metrics.contains(text)), "{metrics}");
    assert!(!server.audit_text().contains(JOB_SECRET));
}

#[test]
fn a_stalled_log_reader_blocks_nobody_and_every_lost_line_is_counted() {
    const REVIEWS: usize = 4000;
    let cluster = shared::cluster();
    let mut server = Server::spawn_with_stdout(
        &cluster,
        &shipped_policy(),
        cluster.webhook_port,
        &["--shutdown-delay=0s"],
        Some(Stdio::piped()),
    );
    server.wait_until_ready();
    let mut stream = Tls::of(&cluster).connect(server.port).unwrap();
    let body = review(&RUNNER.into(), "gitlab-runner", &job(), None).to_string();
    for _ in 0..REVIEWS {
        let (code, answer) = post(&mut stream, "/mutate", body.as_bytes()).unwrap();
        assert!(code == 200 && answer.contains("JSONPatch"), "{answer}");
    }
    let dropped = server.metric("runner_gate_log_lines_dropped_total", &[]) as usize;
    assert!(dropped > 0);

    let mut written = String::new();
    server.process.signal("TERM");
    server.process.child.stdout.take().unwrap().read_to_string(&mut written).unwrap();
    assert!(written.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    assert_eq!(written.lines().count() + dropped, REVIEWS);
}
