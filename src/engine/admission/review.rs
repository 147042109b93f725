//! Sends a request to the engine, and fails open.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::outcome::{Fault, Outcome, Route};
use super::patch;
use super::request::{Malformed, Read, Request};
use crate::engine::decide::{self, Decision, Engine, Snapshot, stored};
use crate::engine::pod::{Object, Pod, parse_bounded};

/// The label on the ConfigMap that the self-check sends as a dry run.
pub const PROBE_LABEL: &str = "runner-gate/probe";

pub fn parse(body: &[u8]) -> Result<Request<'_>, Malformed> {
    read_or_give_up(body, Request::parse)
}

fn read_or_give_up<'b>(
    body: &'b [u8],
    read: fn(&'b [u8]) -> Result<Request<'b>, Malformed>,
) -> Result<Request<'b>, Malformed> {
    catch_unwind(|| read(body)).unwrap_or_else(|_| Request::uid_only(body, Fault::Panic))
}

/// The namespace and name of the pod that must be fetched before this request can be judged.
pub fn pod_to_fetch<'r>(snapshot: &Snapshot, route: Route, request: &'r Request<'r>) -> Option<(&'r str, &'r str)> {
    let node = &request.object.as_ref()?.target.name;
    let is_binding = route == Route::Validate && request.kind.kind == "Binding";
    // After a panic here, the review meets it again and reports it.
    let needs_pod = AssertUnwindSafe(|| stored::binding_needs_pod(snapshot, request.requester(), node));
    (is_binding && catch_unwind(needs_pod).unwrap_or(false)).then(|| (&*request.namespace, request.object_name()))
}

/// Judges a request. `fetched` is the JSON of the pod that [`pod_to_fetch`] asked for, if it could be had.
pub fn review<'p>(engine: &Engine<'p>, route: Route, request: &Request<'_>, fetched: Option<&[u8]>) -> Outcome<'p> {
    failing_open(|| judge(engine, route, request, fetched))
}

fn failing_open<'p>(judge: impl FnOnce() -> Result<Outcome<'p>, Fault>) -> Outcome<'p> {
    // The engine only reads its inputs, so a panic leaves nothing half-changed.
    let judged = catch_unwind(AssertUnwindSafe(judge)).unwrap_or(Err(Fault::Panic));
    judged.unwrap_or_else(|fault| Outcome { fault: Some(fault), ..Outcome::default() })
}

fn judge<'p>(
    engine: &Engine<'p>,
    route: Route,
    request: &Request<'_>,
    fetched: Option<&[u8]>,
) -> Result<Outcome<'p>, Fault> {
    if let Read::UidOnly(fault) = request.read {
        return Err(fault);
    }
    let Some(object) = &request.object else { return Ok(Outcome::default()) };
    if let Some(pod) = request.pod().filter(|_| request.sub_resource.is_empty()) {
        // Validation must see the pod as it will be stored, whatever its record claims.
        let as_sent = request.as_sent.as_deref().and_then(Object::pod).filter(|_| route == Route::Mutate);
        let as_sent = as_sent.filter(|sent| engine.may_go_by_record(request.requester(), pod, *sent));
        let decisions = judge_pod(engine, route, request, as_sent.unwrap_or(pod));
        let edits = decisions.iter().filter(|decision| decision.is_applied()).flat_map(|decision| &decision.edits);
        let patch = match as_sent {
            Some(sent) => patch::finish(&engine.snapshot.rules.policy, pod, sent, edits),
            None => patch::build(pod, edits),
        };
        return Ok(Outcome { patch, decisions, ..Outcome::default() });
    }
    let decisions = match (&*request.kind.kind, route) {
        ("ConfigMap", _) => {
            let is_probe = object.metadata.as_ref().is_some_and(|metadata| metadata.labels.get(PROBE_LABEL).is_some());
            return Ok(Outcome { probe: is_probe.then_some(route), ..Outcome::default() });
        }
        (_, Route::Mutate) => Vec::new(),
        ("Binding", _) if stored::binding_needs_pod(engine.snapshot, request.requester(), &object.target.name) => {
            let (stored, is_whole) =
                parse_bounded::<Object<'_>>(fetched.ok_or(Fault::Lookup)?).map_err(|_| Fault::Unreadable)?;
            match stored.pod().ok_or(Fault::Lookup)? {
                pod if is_whole && engine.is_tractable(pod) => {
                    stored::binding(engine.snapshot, &request.namespace, pod, &object.target.name)
                }
                pod => engine.oversized(request.requester(), pod),
            }
        }
        (kind, _) => match object.template() {
            Some(template) if engine.is_tractable(template) => engine.workload(request.requester(), kind, template),
            _ => Vec::new(),
        },
    };
    Ok(Outcome { decisions, ..Outcome::default() })
}

fn judge_pod<'p>(engine: &Engine<'p>, route: Route, request: &Request<'_>, pod: Pod<'_>) -> Vec<Decision<'p>> {
    let requester = request.requester();
    let old = request.old_object.as_deref().and_then(Object::pod);
    let is_readable = request.read == Read::Whole && [pod].into_iter().chain(old).all(|pod| engine.is_tractable(pod));
    let decisions = match (&*request.operation, old, route) {
        ("CREATE" | "UPDATE", ..) if !is_readable => engine.oversized(requester, pod),
        ("CREATE", _, Route::Mutate) => return engine.mutate(requester, pod),
        ("CREATE", ..) => engine.validate(requester, pod),
        ("UPDATE", Some(old), _) => engine.update(requester, old, pod),
        _ => return Vec::new(),
    };
    if route == Route::Validate {
        return decisions;
    }
    // An update that is put right is judged at validation, in that form.
    let restored =
        old.filter(|_| is_readable).map(|old| decide::restore(engine.snapshot, old, pod)).unwrap_or_default();
    if restored.is_empty() { engine.early_rejections(decisions) } else { restored }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::engine::admission::ReviewResult;

    #[test]
    fn a_panic_in_the_parser_still_gets_an_answer() {
        let request = read_or_give_up(br#"{"request": {"uid": "42"}}"#, |_| panic!("a bug")).unwrap();
        assert_eq!((&*request.uid, request.read), ("42", Read::UidOnly(Fault::Panic)));
    }

    #[test]
    fn a_panic_admits_the_pod_with_a_warning() {
        let outcome = failing_open(|| panic!("a bug"));
        let answer: Value = serde_json::from_slice(&outcome.to_json("42")).unwrap();
        assert_eq!(outcome.verdict(), ReviewResult::FailedOpen);
        assert_eq!(
            answer["response"],
            json!({
                "uid": "42",
                "allowed": true,
                "warnings": ["runner-gate: admitted without a check, because of an internal error"],
                "auditAnnotations": {"failed-open": "panic"},
            })
        );
    }
}
