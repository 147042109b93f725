//! The mutating policies and the backstop as plain manifests, for a cluster with no server.
//!
//! The same objects are always there, idle where need be, so that applying a new export leaves no old rule behind.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{account, backstop, mutating};
use crate::policy::{Mode, Pool};
use crate::rules::{Action, Rules};
use crate::text::OneLine;

/// How every object's name starts.
pub const PREFIX: &str = "runner-gate-export";
const GROUP: &str = "admissionregistration.k8s.io";

#[derive(Debug, thiserror::Error)]
pub enum NotExportable {
    #[error("the exception \"{}\" expires, and with no server nothing would end it; remove its \
        expires key", OneLine(.0))]
    Expires(String),
    #[error("it is too large for the API server to inject by; run the server")]
    TooLarge,
}

/// `version` is that of the mutating policies' API.
pub fn objects(rules: &Rules, version: &str) -> Result<Vec<Value>, NotExportable> {
    if let Some(exception) = rules.policy.exceptions.iter().find(|each| each.expires.is_some()) {
        return Err(NotExportable::Expires(exception.reason.clone()));
    }
    if mutating::is_too_large(rules) {
        return Err(NotExportable::TooLarge);
    }
    let (mut objects, mut specs) = (Vec::new(), mutating::compile(rules));
    for name in [mutating::PLACEMENT, mutating::ACCOUNT] {
        let spec = specs.remove(name);
        let is_idle = spec.is_none();
        let spec = spec.unwrap_or_else(mutating::idle);
        let binding = if spec.get("paramKind").is_some() { json!({"paramRef": accounts(rules)}) } else { json!({}) };
        objects.extend(pair("Mutating", version, name, spec, binding, is_idle));
    }
    let actions =
        [(Mode::Enforce, json!(["Deny"])), (Mode::Warn, json!(["Warn", "Audit"])), (Mode::Audit, json!(["Audit"]))];
    for (mode, actions) in actions {
        let backstop = backstop::of_mode(rules, mode);
        let mut spec =
            if backstop.is_off() { json!({"validations": [{"expression": "true"}]}) } else { json!(backstop) };
        spec["failurePolicy"] = json!("Ignore");
        spec["matchConstraints"] = mutating::pods(&["CREATE", "UPDATE"]);
        objects.extend(pair(
            "Validating",
            "v1",
            mode.as_ref(),
            spec,
            json!({"validationActions": actions}),
            backstop.is_off(),
        ));
    }
    Ok(objects)
}

/// One name spares the API server a look at every other account in the namespace.
fn accounts(rules: &Rules) -> Value {
    match Vec::from_iter(account::names(&rules.policy).collect::<BTreeSet<_>>())[..] {
        [only] => json!({"name": only, "parameterNotFoundAction": "Allow"}),
        _ => json!({"selector": {}, "parameterNotFoundAction": "Allow"}),
    }
}

fn pair(kind: &str, version: &str, suffix: &str, policy: Value, mut binding: Value, is_idle: bool) -> [Value; 2] {
    let name = format!("{PREFIX}-{suffix}");
    let namespaces = mutating::namespaces("NotIn", json!(["kube-system"]));
    let pods = if is_idle { json!({"matchLabels": {"runner-gate/idle": "true"}}) } else { json!({}) };
    binding["policyName"] = json!(name);
    binding["matchResources"] =
        json!({"matchPolicy": "Equivalent", "namespaceSelector": namespaces, "objectSelector": pods});
    let metadata = json!({"name": name, "labels": {"app.kubernetes.io/name": PREFIX}});
    [("", policy), ("Binding", binding)].map(|(suffix, spec)| {
        json!({
            "apiVersion": format!("{GROUP}/{version}"), "kind": format!("{kind}AdmissionPolicy{suffix}"),
            "metadata": metadata, "spec": spec,
        })
    })
}

/// What this policy does only with the server.
pub fn losses(rules: &Rules) -> impl Iterator<Item = &'static str> {
    let some = |test: fn(&Pool) -> bool| rules.policy.pools.iter().any(test);
    let losses = [
        (
            some(|pool| pool.jobs.arch.is_some()),
            "A job with a selector or a required affinity of its own gets no architecture, and no job gets an OS.",
        ),
        (
            some(|pool| pool.jobs.arch.is_some() && pool.has_nodes()),
            "Nor is it sent to the pool, unless it selects an architecture or the pool's label.",
        ),
        (
            some(Pool::has_nodes),
            "A job whose own placement names nodes, or a key that the pool sets, is not sent to the pool.",
        ),
        (
            some(|pool| !pool.taints.is_empty()),
            "A job in a namespace with a toleration allow list gets no toleration or placement.",
        ),
        (some(Pool::has_nodes), "Pods that name a pool's node, or are bound to one, are not rejected."),
        (some(|pool| !pool.taints.is_empty()), "Pods that tolerate every taint are not steered away."),
        (
            some(|pool| pool.has_nodes() && pool.label.is_none()),
            "In a pool with no label, a pod with a selector or an affinity is not rejected.",
        ),
        (
            account::names(&rules.policy).next().is_some(),
            "A job whose account does not exist runs as default, with no warning.",
        ),
        (
            some(|pool| !Action::Inject.is_taken_in(pool.mode)),
            "Audit mode shows only in the API server's audit log, and says nothing of jobs.",
        ),
        (true, "Applying an injected pod's manifest again may fail."),
        (true, "There is no log, metric, alert or report."),
    ];
    losses.into_iter().filter(|(applies, _)| *applies).map(|(_, loss)| loss)
}
