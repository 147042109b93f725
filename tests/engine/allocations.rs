//! What a review allocates. Unlike time, it is the same on every machine.

use crate::support::fixtures::{self, Merge, RUNNER};
use crate::support::shipped_policy;
use allocation_counter::AllocationInfo;
use runner_gate::harness::{Engine, Route};
use serde_json::{Value, json};

/// The answer, and what it took to get from the review's bytes to its own.
fn decide(route: Route, user: &str, pod: &Value) -> (Value, AllocationInfo) {
    let (nodes, accounts) = (json!(fixtures::nodes()).to_string(), json!(fixtures::accounts()).to_string());
    let engine = Engine::new(shipped_policy().as_bytes(), &nodes, &accounts).unwrap();
    let review = fixtures::review(&user.into(), "gitlab-runner", pod, None).to_string();
    let mut answer = Vec::new();
    let spent = allocation_counter::measure(|| answer = engine.review(route, review.as_bytes(), None).unwrap());
    (serde_json::from_slice::<Value>(&answer).unwrap()["response"].take(), spent)
}

#[test]
fn fields_that_are_not_read_cost_nothing() {
    let variables = (0..1000).map(|index| json!({"name": format!("V{index}"), "value": "a \"quoted\"\nline"}));
    let mut large = fixtures::job().with(json!({"status": {"message": "\"".repeat(100_000)}}));
    large["spec"]["containers"][0]["env"] = variables.collect();
    let [(usual_response, usual), (large_response, large)] =
        [fixtures::job(), large].map(|pod| decide(Route::Mutate, RUNNER, &pod));
    assert_eq!(large_response, usual_response);
    assert!(usual_response["patch"].is_string(), "{usual_response}");
    assert_eq!((large.count_total, large.bytes_total), (usual.count_total, usual.bytes_total));
}
