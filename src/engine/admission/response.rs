//! The AdmissionReview that we answer with.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::outcome::{Fault, Outcome, Route};
use crate::engine::decide::Decision;
use crate::engine::rules::Action;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    api_version: &'a str,
    kind: &'a str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    audit_annotations: BTreeMap<&'a str, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    reason: &'static str,
    message: String,
}

impl Outcome<'_> {
    /// The body of the HTTP response.
    pub fn to_json(&self, uid: &str) -> Vec<u8> {
        let (rejection, warnings) = (self.rejection(), self.warnings());
        let held_back: Vec<String> = self.decisions.iter().filter_map(held_back).collect();
        let held_back = (!held_back.is_empty()).then(|| ("held-back", held_back.join(" | ")));
        let failed_open = self.fault.map(|fault| ("failed-open", <&str>::from(fault).to_owned()));
        let annotations: BTreeMap<&str, String> = held_back.into_iter().chain(failed_open).collect();

        // Even an empty patch costs the API server milliseconds.
        let patch = if self.patch.is_empty() { None } else { serde_json::to_vec(&self.patch).ok() };
        let response = Response {
            uid,
            allowed: rejection.is_none(),
            status: rejection.map(|message| Status { code: 403, reason: "Forbidden", message }),
            warnings,
            audit_annotations: annotations,
            patch_type: patch.is_some().then_some("JSONPatch"),
            patch: patch.map(|json| BASE64_STANDARD.encode(json)),
        };
        // Strings, and lists and maps of them, always serialise.
        serde_json::to_vec(&Review { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response })
            .unwrap_or_default()
    }

    /// Every pool's reason, in one message.
    pub fn rejection(&self) -> Option<String> {
        let reasons: Vec<String> = self.decisions.iter().filter(|each| each.rejects()).map(Decision::in_full).collect();
        (!reasons.is_empty()).then(|| format!("runner-gate: {}", reasons.join(". Also, ")))
    }

    pub fn warnings(&self) -> Vec<String> {
        let of_decisions = self.decisions.iter().flat_map(|decision| {
            let own =
                held_back(decision).or_else(|| (decision.action == Action::Warn).then(|| decision.message.clone()));
            own.into_iter().chain(decision.skipped.iter().map(|(_, why)| why.clone()))
        });
        let of_fault = self.fault.map(Fault::message);
        let all = of_decisions.chain(of_fault).chain(self.probe.map(Route::probe_answer));
        all.map(|warning| format!("runner-gate: {warning}")).collect()
    }
}

/// What would have happened, if the pool's mode kept it from happening.
fn held_back(decision: &Decision<'_>) -> Option<String> {
    let verb = match decision.action {
        _ if decision.is_applied() => return None,
        Action::Inject => "inject",
        Action::Steer => "steer this pod with",
        Action::Confine => "confine this job with",
        Action::Reject => "reject this:",
        Action::Skip | Action::Warn | Action::Restore | Action::Except => return None,
    };
    let pool = decision.pool;
    Some(format!(
        "pool \"{}\" is in {} mode, and would {verb} {}",
        pool.name,
        decision.mode().as_ref(),
        decision.in_full()
    ))
}
