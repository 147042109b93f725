//! The audit log: one JSON line for each decision. It names the pod and never quotes its body.

use std::time::SystemTime;

use serde::Serialize;

use crate::engine::admission::{Outcome, Request};
use crate::engine::decide::Decision;
use crate::engine::pod::gitlab;
use crate::engine::policy::Mode;
use crate::engine::text::clip;

#[derive(Serialize)]
struct Line<'a, Body> {
    time: String,
    event: &'static str,
    #[serde(flatten)]
    body: Body,
    #[serde(flatten)]
    subject: &'a Subject<'a>,
}

#[derive(Serialize)]
struct Decided<'a> {
    action: &'static str,
    applied: bool,
    mode: Mode,
    pool: &'a str,
    reason: &'static str,
    message: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    skipped: Vec<Explained<'a>>,
}

#[derive(Serialize)]
struct Explained<'a> {
    reason: &'static str,
    message: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Subject<'a> {
    requester: &'a str,
    namespace: &'a str,
    kind: &'a str,
    name: &'a str,
    operation: &'a str,
    uid: &'a str,
    dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job_url: Option<&'a str>,
}

pub fn lines(request: &Request<'_>, outcome: &Outcome<'_>) -> Vec<Vec<u8>> {
    let subject = Subject::of(request);
    let decisions = outcome.decisions.iter().map(|decision| line("decision", Decided::of(decision), &subject));
    let fault = outcome
        .fault
        .map(|fault| line("failed-open", Explained { reason: fault.into(), message: &fault.message() }, &subject));
    decisions.chain(fault).collect()
}

fn line(event: &'static str, body: impl Serialize, subject: &Subject<'_>) -> Vec<u8> {
    let (mut bytes, time) = (Vec::with_capacity(1024), humantime::format_rfc3339_millis(SystemTime::now()).to_string());
    // Strings, booleans and structs of them always serialise.
    let _ = serde_json::to_writer(&mut bytes, &Line { time, event, body, subject });
    bytes.push(b'\n');
    bytes
}

impl<'a> Decided<'a> {
    fn of(decision: &'a Decision<'a>) -> Self {
        Self {
            action: decision.action.into(),
            applied: decision.is_applied(),
            mode: decision.mode(),
            pool: &decision.pool.name,
            reason: decision.reason.into(),
            message: &decision.message,
            skipped: decision
                .skipped
                .iter()
                .map(|(reason, message)| Explained { reason: reason.into(), message })
                .collect(),
        }
    }
}

impl<'a> Subject<'a> {
    fn of(request: &'a Request<'a>) -> Self {
        let pod = request.pod();
        Self {
            requester: clip(&request.user_info.username),
            namespace: clip(&request.namespace),
            kind: clip(&request.kind.kind),
            name: clip(request.object_name()),
            operation: clip(&request.operation),
            uid: &request.uid,
            dry_run: request.dry_run == Some(true),
            project: pod.and_then(gitlab::project).map(clip),
            job_url: pod.and_then(|pod| pod.annotation(gitlab::URL_ANNOTATION)).map(clip),
        }
    }
}
