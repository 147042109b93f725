//! The AdmissionReview that we answer with, and the one place where modes shape it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::{Fault, Outcome, Verdict};
use crate::decide::{Action, Decision};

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
    audit_annotations: BTreeMap<&'static str, String>,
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
        let mut audit_annotations = BTreeMap::new();
        let held_back: Vec<String> = self.decisions.iter().filter_map(held_back).collect();
        if !held_back.is_empty() {
            audit_annotations.insert("held-back", held_back.join(" | "));
        }
        if let Some(fault) = self.fault {
            audit_annotations.insert("failed-open", fault.as_str().to_owned());
        }
        let response = Response {
            uid,
            allowed: self.verdict() != Verdict::Rejected,
            status: self.rejection().map(|message| Status { code: 403, reason: "Forbidden", message }),
            warnings: self.warnings(),
            audit_annotations,
        };
        let mut body = Vec::with_capacity(256 + self.patch.as_ref().map_or(0, |patch| patch.len() * 4 / 3));
        body.extend_from_slice(br#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":"#);
        // Strings and string-keyed maps always serialise.
        let _ = serde_json::to_writer(&mut body, &response);
        if let Some(patch) = &self.patch {
            // Base64 needs no escaping, and the patch is most of the answer, so it goes in by hand.
            body.pop();
            body.extend_from_slice(br#","patchType":"JSONPatch","patch":""#);
            body.extend_from_slice(BASE64_STANDARD.encode(patch).as_bytes());
            body.extend_from_slice(br#""}"#);
        }
        body.push(b'}');
        body
    }

    /// Every pool's reason, in one message.
    pub fn rejection(&self) -> Option<String> {
        let reasons: Vec<&str> =
            self.decisions.iter().filter(|each| each.rejects()).map(|each| each.message.as_str()).collect();
        (!reasons.is_empty()).then(|| format!("runner-gate: {}", reasons.join(" Also, ")))
    }

    pub fn warnings(&self) -> Vec<String> {
        let of_decisions = self.decisions.iter().flat_map(|decision| {
            let own =
                held_back(decision).or_else(|| (decision.action == Action::Warn).then(|| decision.message.clone()));
            own.into_iter().chain(decision.skipped.iter().map(|(_, why)| why.clone()))
        });
        let of_fault = self.fault.map(Fault::message);
        let all = of_decisions.chain(of_fault).chain(self.probe.map(super::probe_answer));
        all.map(|warning| format!("runner-gate: {warning}")).collect()
    }
}

/// What would have happened, if the pool's mode kept it from happening.
fn held_back(decision: &Decision<'_>) -> Option<String> {
    let verb = match decision.action {
        _ if decision.is_applied() => return None,
        Action::Inject => "inject",
        Action::Steer => "steer this pod with",
        Action::Reject => "reject this:",
        Action::Skip | Action::Warn => return None,
    };
    let pool = decision.pool;
    Some(format!("pool \"{}\" is in {} mode, and would {verb} {}", pool.name, pool.mode.as_str(), decision.message))
}
