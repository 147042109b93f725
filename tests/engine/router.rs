//! The HTTP routes, with no socket and no cluster.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::cases::offline::{binding, engine};
use crate::cases::policy;
use crate::support::fixtures::*;
use crate::support::metric;

fn router(bound_pod: Option<Value>) -> Router {
    engine(&policy(json!({}))).router(bound_pod.map(|pod| pod.to_string())).unwrap()
}

async fn send(router: &Router, method: &str, path: &str, body: String) -> (u16, String) {
    let request = Request::builder().method(method).uri(path).body(Body::from(body)).unwrap();
    let (head, body) = router.clone().oneshot(request).await.unwrap().into_parts();
    (head.status.as_u16(), String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap())
}

async fn response(router: &Router, path: &str, user: &str, object: &Value) -> Value {
    let (code, body) =
        send(router, "POST", path, review(&user.into(), "gitlab-runner", object, None).to_string()).await;
    assert_eq!(code, 200, "{body}");
    serde_json::from_str::<Value>(&body).unwrap()["response"].take()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_route_judges_and_counts_whatever_the_size() {
    let router = router(None);
    assert_eq!(response(&router, "/mutate?timeout=2s", RUNNER, &job()).await["patchType"], "JSONPatch");
    let large = intruder().with(json!({"status": {"message": "x".repeat(200_000)}}));
    let tolerations = [vec![json!({}); 9000], vec![ci_toleration()]].concat();
    let costly = nginx().with_spec(json!({"tolerations": tolerations}));
    for pod in [intruder(), large, costly] {
        let status = response(&router, "/validate", DEVELOPER, &pod).await["status"].take();
        assert!(status["code"] == 403 && status["message"].as_str().unwrap().contains("names its taint"), "{status}");
    }
    let (_, metrics) = send(&router, "GET", "/metrics", String::new()).await;
    let reviews = |result: &str| metric(&metrics, "runner_gate_reviews_total", &[result]);
    assert_eq!(["patched", "rejected", "admitted"].map(reviews), [Some(1.0), Some(3.0), Some(0.0)]);
}

#[tokio::test]
async fn a_binding_is_judged_by_its_pod_and_admitted_without_it() {
    let binding = binding(&nginx(), "ci-1");
    let rejected = response(&router(Some(nginx())), "/validate", DEVELOPER, &binding).await;
    assert!(rejected["status"]["message"].as_str().unwrap().contains("target.name is its node ci-1"), "{rejected}");
    let admitted = response(&router(None), "/validate", DEVELOPER, &binding).await;
    assert_eq!((&admitted["allowed"], &admitted["auditAnnotations"]["failed-open"]), (&json!(true), &json!("lookup")));
}

#[tokio::test]
async fn anything_else_gets_a_status_that_says_why() {
    let router = router(None);
    for (method, path, body, code, says) in [
        ("POST", "/mutate", "{".to_owned(), 400, "the JSON ends early"),
        ("POST", "/validate", " ".repeat((32 << 20) + 1), 413, "the limit is 32 MiB"),
        ("GET", "/mutate", String::new(), 405, ""),
        ("GET", "/healthz", String::new(), 200, "ok"),
        ("GET", "/readyz", String::new(), 503, "waiting for"),
    ] {
        let answer = send(&router, method, path, body).await;
        assert!(answer.0 == code && answer.1.contains(says), "{method} {path}: {answer:?}");
    }
}
