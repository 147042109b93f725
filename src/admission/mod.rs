//! A review in, an outcome out. Nothing that goes wrong here can reject a pod.

mod bulk;
mod patch;
mod request;
mod response;

use std::panic::{AssertUnwindSafe, catch_unwind};

use request::Read;
pub use request::{Malformed, Request};

use crate::decide::{self, Decision, Gate, stored};
use crate::pod::{Object, Pod, parse_bounded};

/// The label on the ConfigMap that the self-check sends as a dry run.
pub const PROBE_LABEL: &str = "runner-gate/probe";

/// Which of the two webhooks was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// `POST /mutate`
    Mutate,
    /// `POST /validate`
    Validate,
}

/// Something that went wrong on our side. It admits the pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("of an internal error")]
    Panic,
    #[error("a field of the request has a shape that runner-gate does not know")]
    Unreadable,
    #[error("the pod being bound could not be fetched")]
    Lookup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Patched,
    Rejected,
    FailedOpen,
}

#[derive(Debug, Default)]
pub struct Outcome<'p> {
    pub decisions: Vec<Decision<'p>>,
    /// A JSON patch, if anything is to change.
    pub patch: Option<Vec<u8>>,
    pub fault: Option<Fault>,
    probe: Option<Route>,
}

/// The namespace and name of the pod that must be fetched before this request can be judged.
pub fn pod_to_fetch<'r>(gate: &Gate, route: Route, request: &'r Request<'r>) -> Option<(&'r str, &'r str)> {
    let node = &request.object.as_ref()?.target.name;
    let is_needed = route == Route::Validate
        && request.kind.kind == "Binding"
        && stored::binding_needs_pod(gate, request.asker(), node);
    is_needed.then(|| (&*request.namespace, request.object_name()))
}

/// Judges a request. `fetched` is the JSON of the pod that [`pod_to_fetch`] asked for, if it could be had.
pub fn review<'p>(gate: &'p Gate, route: Route, request: &Request<'_>, fetched: Option<&[u8]>) -> Outcome<'p> {
    failing_open(|| judge(gate, route, request, fetched))
}

fn failing_open<'p>(judge: impl FnOnce() -> Result<Outcome<'p>, Fault>) -> Outcome<'p> {
    // The engine only reads its inputs, so a panic leaves nothing half-changed.
    let judged = catch_unwind(AssertUnwindSafe(judge)).unwrap_or(Err(Fault::Panic));
    judged.unwrap_or_else(|fault| Outcome { fault: Some(fault), ..Outcome::default() })
}

fn judge<'p>(
    gate: &'p Gate,
    route: Route,
    request: &Request<'_>,
    fetched: Option<&[u8]>,
) -> Result<Outcome<'p>, Fault> {
    if request.read == Read::UidOnly {
        return Err(Fault::Unreadable);
    }
    let Some(object) = &request.object else { return Ok(Outcome::default()) };
    if let Some(pod) = request.pod().filter(|_| request.sub_resource.is_empty()) {
        return with_patch(pod, judge_pod(gate, route, request, pod));
    }
    let decisions = match (&*request.kind.kind, route) {
        ("ConfigMap", _) => {
            let is_probe = object.metadata.as_ref().is_some_and(|metadata| metadata.labels.get(PROBE_LABEL).is_some());
            return Ok(Outcome { probe: is_probe.then_some(route), ..Outcome::default() });
        }
        (_, Route::Mutate) => Vec::new(),
        ("Binding", _) if pod_to_fetch(gate, route, request).is_some() => {
            let (stored, is_whole) =
                parse_bounded::<Object<'_>>(fetched.ok_or(Fault::Lookup)?).map_err(|_| Fault::Unreadable)?;
            match stored.pod().ok_or(Fault::Lookup)? {
                pod if is_whole && decide::is_tractable(pod) => {
                    stored::binding(gate, &request.namespace, pod, &object.target.name)
                }
                _ => decide::oversized(gate, request.asker()),
            }
        }
        (kind, _) => match object.template() {
            Some(template) if decide::is_tractable(template) => decide::workload(gate, request.asker(), kind, template),
            _ => Vec::new(),
        },
    };
    Ok(Outcome { decisions, ..Outcome::default() })
}

fn judge_pod<'p>(gate: &'p Gate, route: Route, request: &Request<'_>, pod: Pod<'_>) -> Vec<Decision<'p>> {
    let asker = request.asker();
    let old = request.old_object.as_ref().and_then(Object::pod);
    let is_oversized = request.read == Read::Truncated || !decide::is_tractable(pod);
    let decisions = match (&*request.operation, old, route) {
        ("CREATE" | "UPDATE", ..) if is_oversized => decide::oversized(gate, asker),
        ("CREATE", _, Route::Mutate) => return decide::mutate(gate, asker, pod),
        ("CREATE", ..) => decide::validate(gate, asker, pod),
        ("UPDATE", Some(old), _) => decide::update(gate, asker, old, pod),
        _ => Vec::new(),
    };
    match route {
        Route::Mutate => decide::rejections_ahead_of_backstop(gate, decisions),
        Route::Validate => decisions,
    }
}

fn with_patch<'p>(pod: Pod<'_>, decisions: Vec<Decision<'p>>) -> Result<Outcome<'p>, Fault> {
    let edits =
        decisions.iter().filter(|decision| decision.is_applied()).flat_map(|decision| decision.edits.iter().copied());
    let patch = patch::build(pod, edits).map_err(|_| Fault::Panic)?;
    Ok(Outcome { decisions, patch, ..Outcome::default() })
}

/// The warning by which the self-check knows that a route was reached.
pub fn probe_answer(route: Route) -> String {
    format!("self-check reached /{}", route.as_str())
}

impl Outcome<'_> {
    pub fn verdict(&self) -> Verdict {
        if self.fault.is_some() {
            Verdict::FailedOpen
        } else if self.decisions.iter().any(Decision::rejects) {
            Verdict::Rejected
        } else if self.patch.is_some() {
            Verdict::Patched
        } else {
            Verdict::Admitted
        }
    }
}

impl Route {
    pub(crate) const ALL: [Self; 2] = [Self::Mutate, Self::Validate];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
        }
    }
}

impl Fault {
    pub const ALL: [Self; 3] = [Self::Panic, Self::Unreadable, Self::Lookup];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Panic => "panic",
            Self::Unreadable => "unreadable",
            Self::Lookup => "lookup",
        }
    }

    pub fn message(self) -> String {
        format!("admitted without a check, because {self}")
    }
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Admitted => "admitted",
            Self::Patched => "patched",
            Self::Rejected => "rejected",
            Self::FailedOpen => "failed_open",
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_panic_admits_the_pod_with_a_warning() {
        let outcome = failing_open(|| panic!("a bug"));
        let answer: Value = serde_json::from_slice(&outcome.to_json("42")).unwrap();
        assert_eq!(outcome.verdict(), Verdict::FailedOpen);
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
