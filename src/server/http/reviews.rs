//! `POST /mutate` and `POST /validate`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::State as Shared;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::body::Budget;
use crate::engine::admission::{self, Malformed, Route};
use crate::engine::decide::{Engine, StepBudget};
use crate::server::State;
use crate::server::telemetry::Refusal;

/// Half of the webhook's timeout, so that a slow API server still gets an answer with a warning.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// A fetched pod can be megabytes.
const MAX_LOOKUPS: usize = 4;

/// Gets the JSON of a pod, by its namespace and name.
pub type FetchPod = Box<dyn Fn(String, String) -> BoxFuture<'static, anyhow::Result<String>> + Send + Sync>;

struct Reviewer {
    state: Arc<State>,
    fetch_pod: FetchPod,
    budget: Budget,
    /// Large or costly reviews are judged one at a time, on a thread of their own, where they delay no other.
    slow_lane: Semaphore,
    lookups: Semaphore,
}

#[derive(Clone, Copy, PartialEq)]
enum Lane {
    Quick,
    Slow,
}

enum Judged {
    Answer(Vec<u8>),
    NeedsTime,
    NeedsPod { namespace: String, name: String },
}

/// The pod that a binding names.
#[derive(Clone, Copy)]
enum BoundPod<'a> {
    NotAsked,
    Fetched(Option<&'a [u8]>),
}

pub fn router(state: Arc<State>, fetch_pod: FetchPod) -> Router {
    let reviewer = Reviewer {
        state,
        fetch_pod,
        budget: Budget::new(),
        slow_lane: Semaphore::new(1),
        lookups: Semaphore::new(MAX_LOOKUPS),
    };
    let handler = |route: Route| {
        post(async move |Shared(reviewer): Shared<Arc<Reviewer>>, body: Body| reviewer.respond(route, body).await)
    };
    Router::new()
        .route("/mutate", handler(Route::Mutate))
        .route("/validate", handler(Route::Validate))
        .with_state(Arc::new(reviewer))
}

impl Reviewer {
    async fn respond(&self, route: Route, body: Body) -> Response {
        let started = Instant::now();
        let body = match self.budget.read(body).await {
            Ok(body) => body,
            Err(refusal @ Refusal::TooLarge) => return self.refuse(refusal, "the limit is 32 MiB"),
            Err(refusal @ Refusal::TooSlow) => return self.refuse(refusal, "the body did not arrive in time"),
            Err(refusal) => return self.refuse(refusal, "the body is incomplete"),
        };
        let is_large = body.is_large();
        let judge = async |pod: BoundPod<'_>| {
            let judge = |lane: Lane| self.judge(route, &body.bytes, pod, lane, started);
            match if is_large { Ok(Judged::NeedsTime) } else { judge(Lane::Quick) } {
                Ok(Judged::NeedsTime) => {
                    let _turn = self.slow_lane.acquire().await;
                    tokio::task::block_in_place(|| judge(Lane::Slow))
                }
                judged => judged,
            }
        };
        let mut judged = judge(BoundPod::NotAsked).await;
        // A binding is parsed again afterwards, so that one waiting for its pod holds only its bytes.
        if let Ok(Judged::NeedsPod { namespace, name }) = &judged {
            let pod = self.fetch(namespace, name).await;
            judged = judge(BoundPod::Fetched(pod.as_deref().map(str::as_bytes))).await;
        }
        match judged {
            Ok(Judged::Answer(json)) => {
                ([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], json).into_response()
            }
            // Not reached: it has had both. The failure policy admits on any status but 200.
            Ok(Judged::NeedsTime | Judged::NeedsPod { .. }) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
            Err(malformed) => self.refuse(Refusal::Malformed, &malformed.to_string()),
        }
    }

    fn judge(
        &self,
        route: Route,
        body: &[u8],
        pod: BoundPod<'_>,
        lane: Lane,
        started: Instant,
    ) -> Result<Judged, Malformed> {
        let snapshot = self.state.snapshot();
        let request = admission::parse(body)?;
        let fetched = match (pod, admission::pod_to_fetch(&snapshot, route, &request)) {
            (BoundPod::NotAsked, Some((namespace, name))) => {
                return Ok(Judged::NeedsPod { namespace: namespace.to_owned(), name: name.to_owned() });
            }
            (BoundPod::NotAsked, None) => None,
            (BoundPod::Fetched(json), _) => json,
        };
        let budget = if lane == Lane::Quick { StepBudget::quick() } else { StepBudget::full() };
        let engine = Engine { snapshot: &snapshot, budget };
        let outcome = admission::review(&engine, route, &request, fetched);
        if lane == Lane::Quick && engine.budget.has_run_out() {
            return Ok(Judged::NeedsTime);
        }
        let answer = outcome.to_json(&request.uid);
        self.state.telemetry.record(route, &request, fetched, &outcome, started.elapsed());
        Ok(Judged::Answer(answer))
    }

    async fn fetch(&self, namespace: &str, name: &str) -> Option<String> {
        let fetch = async {
            let _turn = self.lookups.acquire().await;
            (self.fetch_pod)(namespace.into(), name.into()).await
        };
        let failed = |error: &anyhow::Error| {
            tracing::warn!(error = format!("{error:#}"), "could not fetch the pod of a binding")
        };
        tokio::time::timeout(LOOKUP_TIMEOUT, fetch)
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .inspect_err(failed)
            .ok()
    }

    fn refuse(&self, refusal: Refusal, why: &str) -> Response {
        let status = match refusal {
            Refusal::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Refusal::TooSlow => StatusCode::REQUEST_TIMEOUT,
            _ => StatusCode::BAD_REQUEST,
        };
        self.state.telemetry.metrics.refused(refusal);
        tracing::warn!(
            status = status.as_u16(),
            why,
            "refused a request; if the API server sent it, its pod was admitted unchecked"
        );
        (status, format!("{why}\n")).into_response()
    }
}
