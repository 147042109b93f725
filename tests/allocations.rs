//! The allocation budget of one decision. Unlike time, it is the same on every machine.

mod support;

use allocation_counter::AllocationInfo;
use runner_gate::testing::{Engine, Route};
use serde_json::{Value, json};
use support::fixtures::{self, DEVELOPER, Merge, RUNNER};
use support::shipped_policy;

/// The answer, and what it took to get from the review's bytes to its own.
fn decide(route: Route, user: &str, pod: &Value) -> (Value, AllocationInfo) {
    let (nodes, accounts) = (json!(fixtures::nodes()).to_string(), json!(fixtures::accounts()).to_string());
    let engine = Engine::new(shipped_policy().as_bytes(), &nodes, &accounts).unwrap();
    let review = fixtures::review(&user.into(), "gitlab-runner", pod, None).to_string();
    let mut answer = Vec::new();
    let mut spent = allocation_counter::measure(|| answer = engine.review(route, review.as_bytes(), None).unwrap());
    // The engine's one copy of the body stands for the server's buffer.
    spent.bytes_total -= review.len() as u64;
    spent.count_total -= 1;
    (serde_json::from_slice::<Value>(&answer).unwrap()["response"].take(), spent)
}

#[track_caller]
fn assert_within(spent: AllocationInfo, allocations: u64, bytes: u64) {
    assert!(spent.count_total <= allocations && spent.bytes_total <= bytes, "over budget: {spent:?}");
}

#[test]
fn injecting_a_job() {
    let (response, spent) = decide(Route::Mutate, RUNNER, &fixtures::job());
    assert!(response["patch"].is_string(), "{response}");
    assert_within(spent, 24, 6500);
}

#[test]
fn steering_a_pod() {
    let (response, spent) = decide(Route::Mutate, DEVELOPER, &fixtures::tolerate_all());
    assert!(response["patch"].is_string(), "{response}");
    assert_within(spent, 18, 4500);
}

#[test]
fn rejecting_a_pod() {
    let (response, spent) = decide(Route::Validate, DEVELOPER, &fixtures::intruder());
    assert_eq!(response["status"]["code"], 403, "{response}");
    assert_within(spent, 20, 3500);
}

#[test]
fn admitting_a_pod() {
    let (response, spent) = decide(Route::Validate, DEVELOPER, &fixtures::nginx());
    assert_eq!(response, json!({"uid": response["uid"], "allowed": true}));
    assert_within(spent, 3, 1000);
}

#[test]
fn fields_that_are_not_read_cost_nothing() {
    let variables = (0..1000).map(|index| json!({"name": format!("V{index}"), "value": "a \"quoted\"\nline"}));
    let mut large = fixtures::job().with(json!({"metadata": {"annotations": {"note": "\"".repeat(100_000)}}}));
    large["spec"]["containers"][0]["env"] = variables.collect();
    let [(usual_response, usual), (large_response, large)] =
        [fixtures::job(), large].map(|pod| decide(Route::Mutate, RUNNER, &pod));
    assert_eq!(large_response, usual_response);
    assert_within(large, usual.count_total, usual.bytes_total);
}
