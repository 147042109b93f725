//! Runs one request through mutation and validation, as the API server would.

use anyhow::bail;
use serde::Serialize;
use serde_json::{Value, json};

use super::request::FileRequest;
use crate::engine::admission::{self, Outcome, Request, Route};
use crate::engine::decide::{Engine, Snapshot};
use crate::engine::pod::HOSTNAME_LABEL;
use crate::engine::rules::{Action, Edit, Reason, TermTest};
use crate::engine::text::OneLine;
use crate::engine::text::json::text;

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

/// Only the fields that can change are shown, which also keeps a job's variables out of it.
fn diff(before: &Value, after: &Value) -> anyhow::Result<String> {
    if before == after {
        return Ok(String::new());
    }
    let changed = |section: &str, pod: &Value| -> Value {
        let fields = pod[section].as_object().into_iter().flatten();
        let kept = fields.filter(|(field, value)| before[section][field] != after[section][field] && !value.is_null());
        kept.map(|(field, value)| (field.clone(), value.clone())).collect()
    };
    let as_yaml = |pod: &Value| {
        let sections = ["metadata", "spec"].into_iter().filter(|section| before[section] != after[section]);
        let yaml =
            serde_saphyr::to_string(&sections.map(|section| (section, changed(section, pod))).collect::<Value>());
        yaml.map(|yaml| yaml.replace(": {}\n", ":\n"))
    };
    let (before, after) = (as_yaml(before)?, as_yaml(after)?);
    let lines = similar::TextDiff::from_lines(&before, &after);
    Ok(lines.iter_all_changes().map(|change| format!("{} {}", change.tag(), change.value())).collect())
}
