//! Named cases for every rule. Each runs through the pure engine and through the real API server.

// The two test programs that share the cases each use a different part.
#![allow(dead_code)]

mod accounts;
mod changes;
mod confinement;
mod exceptions;
pub mod generated;
mod guarding;
mod identity;
mod injection;
pub mod offline;
mod platforms;
mod pools;
pub mod untidy;

use serde_json::{Value, json};

use crate::support::fixtures::*;
use crate::support::{Requester, shipped_policy};

/// Exempt under every case's policy, so it can store the offenders that updates and bindings start from.
pub const BREAK_GLASS: &str = "break-glass";
/// What policies in the tests add by `jobs.labels` and `jobs.annotations`.
pub const MESH_LABEL: &str = "sidecar.istio.io/inject";
pub const DISRUPTION_ANNOTATION: &str = "karpenter.sh/do-not-disrupt";

pub const CONFINED_LABEL: &str = "runner-gate/confined";

pub struct Case {
    pub name: String,
    pub policy: Value,
    pub requester: Requester,
    pub namespace: &'static str,
    pub object: Value,
    pub action: Action,
    /// The pod afterwards, or what its rejection must say.
    expected: Result<Value, Vec<&'static str>>,
    warnings: Vec<&'static str>,
}

pub enum Action {
    Create,
    /// `object` exists, and this is merged into it.
    Update(Value),
    /// `object` exists, and is bound to this node.
    Bind(&'static str),
}

/// What became of a request.
#[derive(Debug)]
pub struct Seen {
    pub result: Result<Value, String>,
    pub warnings: Vec<String>,
}

/// With `CASE` set, only those whose name holds that text.
pub fn all() -> Vec<Case> {
    let wanted = std::env::var("CASE").unwrap_or_default();
    let all = [
        identity::cases,
        injection::cases,
        guarding::cases,
        changes::cases,
        pools::cases,
        pools::any_value,
        platforms::cases,
        accounts::cases,
        exceptions::cases,
        confinement::cases,
    ]
    .into_iter()
    .flat_map(|cases| cases());
    let cases: Vec<Case> = all.filter(|case| case.name.contains(&wanted)).collect();
    assert!(!cases.is_empty(), "no case has {wanted:?} in its name");
    cases
}

/// The shipped policy, with `pool` merged into its pool.
pub fn policy(pool: Value) -> Value {
    let mut policy: Value = serde_saphyr::from_str(&shipped_policy()).unwrap();
    policy["pools"][0] = policy["pools"][0].take().with(pool);
    policy.with(json!({"exempt": {"users": [BREAK_GLASS]}}))
}

/// One of examples/policies.
pub fn example(name: &str) -> Value {
    let path = crate::support::repository().join(format!("examples/policies/{name}.yaml"));
    serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

pub fn with_label(pod: Value, key: &str, value: &str) -> Value {
    pod.with(json!({"metadata": {"labels": {key: value}}}))
}

/// A pod that a developer creates, and that comes out untouched unless the case says otherwise.
pub fn case(name: &str, object: Value) -> Case {
    Case {
        name: name.into(),
        policy: policy(json!({})),
        requester: DEVELOPER.into(),
        namespace: "apps",
        expected: Ok(object.clone()),
        object,
        action: Action::Create,
        warnings: Vec::new(),
    }
}

pub fn runner_case(name: &str, pod: Value) -> Case {
    case(name, pod).by(RUNNER).within("gitlab-runner")
}

/// A job that gets everything in the shipped policy.
pub fn job_case(name: &str, pod: Value) -> Case {
    runner_case(name, pod).placed().then(json!({"serviceAccountName": "ci-job"}))
}

pub fn prefers(key: &str, value: &str) -> Value {
    json!({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 100, "preference": term(key, "In", &[value])}]}}})
}

impl Case {
    pub fn by(self, requester: impl Into<Requester>) -> Self {
        Self { requester: requester.into(), ..self }
    }

    pub fn within(self, namespace: &'static str) -> Self {
        Self { namespace, ..self }
    }

    pub fn under(self, policy: &Value) -> Self {
        Self { policy: policy.clone(), ..self }
    }

    pub fn doing(self, action: Action) -> Self {
        Self { action, ..self }
    }

    /// Expects this to be merged into the pod's spec.
    pub fn then(self, spec: Value) -> Self {
        Self { expected: self.expected.map(|pod| pod.with_spec(spec)), ..self }
    }

    pub fn then_metadata(self, metadata: Value) -> Self {
        Self { expected: self.expected.map(|pod| pod.with(json!({"metadata": metadata}))), ..self }
    }

    pub fn labelled(self, pool: &str) -> Self {
        Self {
            expected: self.expected.map(|pod| pod.with(json!({"metadata": {"labels": {"runner-gate/pool": pool}}}))),
            ..self
        }
    }

    /// Expects the shipped policy's toleration, affinity and architecture.
    pub fn placed(self) -> Self {
        let placement = json!({"tolerations": [ci_toleration()], "nodeSelector": {"kubernetes.io/arch": "amd64"}});
        self.labelled("ci").then(placement).then(prefers("dedicated", "gitlab-runner"))
    }

    pub fn rejected(self, reasons: &[&'static str]) -> Self {
        Self { expected: Err(reasons.to_vec()), ..self }
    }

    pub fn warned(mut self, warning: &'static str) -> Self {
        self.warnings.push(warning);
        self
    }

    /// Says how `seen` differs from what the case expects, if it does.
    pub fn mismatch(&self, seen: &Seen) -> Option<String> {
        let is_result_right = match (&self.expected, &seen.result) {
            (Ok(expected), Ok(pod)) => {
                !matches!(self.action, Action::Create) || essentials(expected) == essentials(pod)
            }
            // GitLab's job log adds a full stop of its own.
            (Err(reasons), Err(message)) => {
                reasons.iter().all(|reason| message.contains(reason)) && !message.ends_with('.')
            }
            _ => false,
        };
        let are_warnings_right = seen.warnings.len() == self.warnings.len()
            && self.warnings.iter().all(|expected| seen.warnings.iter().any(|warning| warning.contains(expected)));
        let (expected, got) = (
            self.expected.as_ref().map(|pod| essentials(pod).to_string()),
            seen.result.as_ref().map(|pod| essentials(pod).to_string()),
        );
        (!is_result_right || !are_warnings_right).then(|| {
            format!(
                "{}\n  expected {expected:?} {:?}\n  got      {got:?} {:?}",
                self.name, self.warnings, seen.warnings
            )
        })
    }
}

/// Everything that runner-gate may change, less what the API server adds to every pod.
pub fn essentials(pod: &Value) -> Value {
    let spec = &pod["spec"];
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let is_builtin =
        |toleration: &Value| toleration["key"].as_str().is_some_and(|key| key.starts_with("node.kubernetes.io/"));
    let without_empty_value = |toleration: Value| {
        if toleration["value"] == "" { toleration.with(json!({"value": null})) } else { toleration }
    };
    let tolerations: Vec<Value> =
        items(&spec["tolerations"]).into_iter().filter(|each| !is_builtin(each)).map(without_empty_value).collect();
    json!({
        "pool": pod["metadata"]["labels"]["runner-gate/pool"],
        "confined": pod["metadata"]["labels"][CONFINED_LABEL],
        "mesh": pod["metadata"]["labels"][MESH_LABEL],
        "disruption": pod["metadata"]["annotations"][DISRUPTION_ANNOTATION],
        "tolerations": tolerations,
        "nodeSelector": spec["nodeSelector"],
        "nodeAffinity": spec["affinity"]["nodeAffinity"],
        "account": spec["serviceAccountName"].as_str().unwrap_or("default"),
        "imagePullSecrets": items(&spec["imagePullSecrets"]),
        // An expected pod has no token volume yet, so a case says `lostToken` where one must be gone.
        "lostToken": spec.get("lostToken").is_some() || (spec.get("serviceAccount").is_some() && !spec.to_string().contains("kube-api-access-")),
    })
}

#[track_caller]
pub fn assert_all_match(results: impl Iterator<Item = Option<String>>) {
    let results: Vec<Option<String>> = results.collect();
    let mismatches: Vec<&str> = results.iter().flatten().map(String::as_str).collect();
    assert!(
        mismatches.is_empty(),
        "{} of {} cases failed:\n{}",
        mismatches.len(),
        results.len(),
        mismatches.join("\n")
    );
    println!("{} cases matched", results.len());
}
