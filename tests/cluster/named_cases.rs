use serde_json::Value;

use crate::cases::offline::{binding, updated};
use crate::cases::{self, Action, BREAK_GLASS, Case, Seen};
use crate::shared;
use crate::support::{Answer, Cluster, Server, fixtures};

#[test]
fn every_named_case_holds_through_the_api_server() {
    let mut cases = cases::all();
    cases.sort_by_cached_key(|case| case.policy.to_string());
    // Most of the time goes in waiting for each policy to load.
    std::thread::scope(|scope| {
        for share in cases.chunks(cases.len().div_ceil(3)) {
            scope.spawn(|| assert_all_hold(share));
        }
    });
}

fn assert_all_hold(cases: &[Case]) {
    let cluster = shared::cluster();
    let server = Server::start(&cluster, &cases[0].policy.to_string(), &[]);
    cases::assert_all_match(cases.iter().map(|case| {
        server.set_policy(&cluster, &case.policy.to_string());
        replay(&cluster, case).into_iter().find_map(|answer| case.mismatch(&seen(answer)))
    }));
    assert_eq!(cluster.missed_calls(), 0.0);
    assert_eq!(server.metric("runner_gate_fail_open_total", &[]), 0.0);
    assert!(
        !server.audit_text().contains(fixtures::JOB_SECRET) && !server.process.log().contains(fixtures::JOB_SECRET)
    );
}

fn replay(cluster: &Cluster, case: &Case) -> Vec<Answer> {
    let api = cluster.api.acting_as(case.requester.clone());
    let collection = collection(&case.object, case.namespace);
    if let Action::Create = case.action {
        return vec![api.send("POST", &format!("{collection}?dryRun=All"), &case.object)];
    }
    let stored = cluster.api.acting_as(BREAK_GLASS).create_pod(case.namespace, &case.object).ok();
    let pod = format!("{collection}/{}", stored["metadata"]["name"].as_str().unwrap());
    let answers = match &case.action {
        Action::Update(change) => vec![api.send("PUT", &format!("{pod}?dryRun=All"), &updated(&stored, change))],
        Action::Bind(node) => [format!("{pod}/binding"), format!("/api/v1/namespaces/{}/bindings", case.namespace)]
            .map(|path| api.send("POST", &format!("{path}?dryRun=All"), &binding(&stored, node)))
            .into(),
        Action::Create => unreachable!(),
    };
    // Deleting always works, whatever the pod is.
    api.delete(&pod).ok();
    answers
}

pub fn collection(object: &Value, namespace: &str) -> String {
    let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
    format!(
        "/{}/{version}/namespaces/{namespace}/{}s",
        if version == "v1" { "api" } else { "apis" },
        kind.to_lowercase()
    )
}

/// Anything but success or runner-gate's own 403 fails the test.
pub fn seen(answer: Answer) -> Seen {
    if answer.is_ok() {
        return Seen { result: Ok(answer.body), warnings: answer.warnings };
    }
    answer.assert_rejected("runner-gate: ");
    let message = answer.message();
    Seen { result: Err(message[message.find("runner-gate: ").unwrap()..].to_owned()), warnings: answer.warnings }
}
