//! Runs one request through mutation and validation, as the API server would.

use anyhow::bail;
use serde::Serialize;
use serde_json::{Value, json};

use super::diff::diff;
use super::request::{FileRequest, creation, user_info};
use crate::engine::admission::{self, Outcome, Request, Route};
use crate::engine::decide::{Engine, Snapshot};
use crate::engine::pod::HOSTNAME_LABEL;
use crate::engine::policy::Pool;
use crate::engine::rules::{Action, Edit, Reason, Requester, Subject, TermTest};
use crate::engine::text::OneLine;
use crate::engine::text::json::text;
use crate::gitlab::runner::NextJob;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::AsRefStr)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[default]
    Admitted,
    Steered,
    Injected,
    Rejected,
    /// A runner's files do not give its namespace or its account.
    Unknown,
}

#[derive(Default, Serialize)]
pub struct Judgement {
    pub source: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub verdict: Verdict,
    /// Rejected, or would be in enforce mode.
    pub offends: bool,
    pub reasons: Vec<String>,
    pub warnings: Vec<String>,
    pub unknowns: Vec<String>,
    pub patch: json_patch::Patch,
    pub diff: String,
    /// The pod that a runner would send. Null for other kinds.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub job: Value,
    /// The object as it would be admitted.
    #[serde(skip)]
    pub object: Value,
}

/// Judges `pod` as a job of that runner. Also returns the pool that injects the runner's jobs.
pub fn judge_job<'p>(
    snapshot: &'p Snapshot,
    job: &NextJob<'_>,
    pod: &Value,
) -> anyhow::Result<(Judgement, Option<&'p Pool>)> {
    let requester = Requester { user: &job.user, groups: &[], namespace: job.namespace };
    let injector = snapshot.rules.injector(&Subject::new(requester, job.pod.view()));
    let request = creation(user_info(&job.user, &[]), job.namespace, pod);
    let judgement = judge(snapshot, "", FileRequest { kind: "Runner".into(), request, unknowns: Vec::new() })?;
    Ok((judgement, injector.map(|(pool, _)| pool)))
}

pub fn judge(snapshot: &Snapshot, source: &str, asked: FileRequest) -> anyhow::Result<Judgement> {
    let mut review = json!({"request": asked.request});
    let before = review["request"]["object"].clone();
    let mut judgement = Judgement {
        source: source.to_owned(),
        kind: asked.kind,
        namespace: text(&review["request"]["namespace"]).to_owned(),
        unknowns: asked.unknowns,
        ..Judgement::default()
    };
    if snapshot.rules.policy.exempt.is_excluded(&judgement.namespace) {
        judgement.name = text(&before["metadata"]["name"]).to_owned();
        judgement.reasons.push("pods in this namespace are never sent to the webhook".to_owned());
        return Ok(Judgement { object: before, ..judgement });
    }
    for route in [Route::Mutate, Route::Validate] {
        let body = serde_json::to_vec(&review)?;
        let request = admission::parse(&body)?;
        let outcome = admission::review(&Engine::new(snapshot), route, &request, None);
        if let Some(fault) = outcome.fault {
            bail!("it cannot be judged, because {fault}");
        }
        judgement.record(&outcome);
        if !outcome.patch.is_empty() {
            judgement.patch = outcome.patch;
            json_patch::patch(&mut review["request"]["object"], &judgement.patch)?;
        }
        if route == Route::Mutate {
            request.object_name().clone_into(&mut judgement.name);
            judgement.unknowns.extend(about_nodes(snapshot, &request));
        }
        if judgement.verdict == Verdict::Rejected {
            break;
        }
    }
    if judgement.reasons.is_empty() && judgement.warnings.is_empty() {
        judgement.reasons.push("no rule of the policy changes or rejects it".to_owned());
    }
    judgement.diff = diff(&before, &review["request"]["object"])?;
    judgement.object = review["request"]["object"].take();
    Ok(judgement)
}

impl Judgement {
    fn record(&mut self, outcome: &Outcome<'_>) {
        for decision in &outcome.decisions {
            self.offends |= decision.action == Action::Reject || decision.reason == Reason::Workload;
            for edit in &decision.edits {
                if let Edit::Account(name) = edit {
                    self.unknowns.push(format!(
                        "whether account {name} exists, and its pull secrets; it is set only if it does"
                    ));
                }
            }
            let (verdict, lead) = match decision.action {
                _ if !decision.is_applied() => continue,
                Action::Inject => (Verdict::Injected, format!("pool \"{}\" adds ", decision.pool.name)),
                Action::Confine => (Verdict::Injected, format!("pool \"{}\" confines it with ", decision.pool.name)),
                Action::Steer => (Verdict::Steered, "it gets a ".to_owned()),
                Action::Reject => (Verdict::Rejected, String::new()),
                Action::Except => (Verdict::Admitted, String::new()),
                Action::Restore => (Verdict::Injected, "it keeps its ".to_owned()),
                Action::Skip | Action::Warn => continue,
            };
            self.verdict = self.verdict.max(verdict);
            self.reasons.push(lead + &decision.in_full());
        }
        self.warnings
            .extend(outcome.warnings().iter().map(|warning| warning.trim_start_matches("runner-gate: ").to_owned()));
    }
}

/// What the verdict would also depend on, in a cluster.
fn about_nodes(snapshot: &Snapshot, request: &Request<'_>) -> Option<String> {
    let object = request.object.as_ref().filter(|_| snapshot.rules.policy.pools.iter().any(|pool| pool.has_nodes()))?;
    let spec = object.template().or(object.pod()).map(|pod| pod.spec);
    let named = [
        Some(&*object.target.name),
        spec.map(|spec| &*spec.node_name),
        spec.and_then(|spec| spec.node_selector.get(HOSTNAME_LABEL)),
    ];
    if let Some(node) = named.into_iter().flatten().find(|node| !node.is_empty()) {
        return Some(format!("whether node {} belongs to a pool", OneLine(node)));
    }
    let spec = spec?;
    let mut terms = spec.required_terms().unwrap_or_default().iter();
    if terms.any(|term| TermTest::NamesNodes.holds(term)) {
        return Some("whether the nodes that its affinity names belong to a pool".to_owned());
    }
    let tolerated =
        snapshot.rules.policy.pools.iter().find(|pool| pool.taints.iter().any(|taint| spec.tolerates(taint)))?;
    Some(format!("which labels the nodes of pool \"{}\" have", tolerated.name))
}
