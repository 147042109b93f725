//! The mutating policies and the backstop as plain manifests, for a cluster with no server.
//!
//! The same policies are always there, idle where need be, so that applying a new export leaves no old rule behind.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use super::backstop::Part;
use super::plan::{self, AccountLookup, MAX_PROJECTS, Step};
use super::{backstop, mutating};
use crate::engine::pod::gitlab::PROJECT_LABEL;
use crate::engine::policy::{Mode, Pool};
use crate::engine::rules::{Action, Edit, Rules};
use crate::engine::text::OneLine;

/// How every object's name starts.
pub const PREFIX: &str = "runner-gate-export";
/// The one namespace that an export leaves alone.
pub const EXEMPT_NAMESPACE: &str = "kube-system";
const GROUP: &str = "admissionregistration.k8s.io";

pub struct Export {
    pub objects: Vec<Value>,
    /// A sentence for each kind of rule that was left out for the policy's size.
    pub dropped: Vec<String>,
}

/// `version` is that of the mutating policies' API.
pub fn build(rules: &Rules, version: &str) -> anyhow::Result<Export> {
    if let Some(exception) = rules.policy.exceptions.iter().find(|each| each.expires.is_some()) {
        let reason = OneLine(&exception.reason);
        bail!("the exception \"{reason}\" expires, and with no server nothing would end it; remove its expires key");
    }
    ensure!(!mutating::is_too_large(rules), "it is too large for the API server to inject by; run the server");
    let mut objects = Vec::new();
    let mut dropped = Vec::new();
    if plan::has_too_many_projects(&rules.policy) {
        dropped.push(format!("With over {MAX_PROJECTS} projects, none gets its account: their jobs run as default."));
    }
    let mut specs = mutating::compile(rules);
    for name in [mutating::PLACEMENT, mutating::ACCOUNT] {
        let spec = specs.remove(name);
        let is_idle = spec.is_none();
        let spec = spec.unwrap_or_else(mutating::idle);
        let [policy, binding] = pair("Mutating", version, name, spec, json!({}), is_idle);
        let bindings =
            if name == mutating::ACCOUNT && !is_idle { account_bindings(rules, &binding) } else { vec![binding] };
        objects.extend([policy].into_iter().chain(bindings));
    }
    let actions =
        [(Mode::Enforce, json!(["Deny"])), (Mode::Warn, json!(["Warn", "Audit"])), (Mode::Audit, json!(["Audit"]))];
    for (mode, actions) in actions {
        for part in Part::ALL {
            let backstop = match part {
                Part::Nodes => backstop::nodes(rules, mode),
                Part::Accounts => backstop::accounts(rules, mode),
            };
            ensure!(
                backstop.fits(),
                "its rules for {} mode are too large for the API server; run the server",
                mode.as_ref()
            );
            if backstop.has_dropped_updates {
                dropped.push(format!("For its size, the pools in {} mode judge no update of a pod.", mode.as_ref()));
            }
            let mut spec =
                if backstop.is_off() { json!({"validations": [{"expression": "true"}]}) } else { json!(backstop) };
            spec["failurePolicy"] = json!("Ignore");
            spec["matchConstraints"] = mutating::pods(&["CREATE", "UPDATE"]);
            let binding = json!({"validationActions": actions});
            objects.extend(pair("Validating", "v1", &suffix(mode, part), spec, binding, backstop.is_off()));
        }
    }
    Ok(Export { objects, dropped })
}

/// The end of the name of the policy that has this part of the rules of the pools in this mode.
pub fn suffix(mode: Mode, part: Part) -> String {
    match part {
        Part::Nodes => mode.as_ref().to_owned(),
        Part::Accounts => format!("{}-{}", mode.as_ref(), part.suffix()),
    }
}

/// With a selector as its parameter, the policy would run once for every account in the namespace.
fn account_bindings(rules: &Rules, plain: &Value) -> Vec<Value> {
    let binding = |(suffix, lookup): (String, AccountLookup<'_>)| {
        let mut binding = plain.clone();
        binding["metadata"]["name"] = json!(format!("{PREFIX}-{suffix}"));
        binding["spec"]["paramRef"] = json!({"name": lookup.account, "parameterNotFoundAction": "Allow"});
        if let Some(id) = lookup.project {
            binding["spec"]["matchResources"]["objectSelector"] = json!({"matchLabels": {PROJECT_LABEL: id}});
        }
        binding
    };
    mutating::account_bindings(&rules.policy).map(binding).collect()
}

fn pair(kind: &str, version: &str, suffix: &str, policy: Value, mut binding: Value, is_idle: bool) -> [Value; 2] {
    let name = format!("{PREFIX}-{suffix}");
    let namespaces = mutating::namespaces("NotIn", json!([EXEMPT_NAMESPACE]));
    let pods = if is_idle { json!({"matchLabels": {"runner-gate/idle": "true"}}) } else { json!({}) };
    binding["policyName"] = json!(name);
    binding["matchResources"] =
        json!({"matchPolicy": "Equivalent", "namespaceSelector": namespaces, "objectSelector": pods});
    let metadata = json!({"name": name, "labels": {"app.kubernetes.io/name": PREFIX}});
    [("", policy), ("Binding", binding)].map(|(suffix, spec)| {
        let kind = format!("{kind}AdmissionPolicy{suffix}");
        json!({"apiVersion": format!("{GROUP}/{version}"), "kind": kind, "metadata": metadata, "spec": spec})
    })
}

/// What this policy does only with the server.
pub fn losses(rules: &Rules) -> Vec<String> {
    let some = |test: fn(&Pool) -> bool| rules.policy.pools.iter().any(test);
    let steps: Vec<Step> = rules.pools().flat_map(|pool| plan::steps(rules, pool)).collect();
    let of_injection: BTreeSet<&str> = steps.iter().flat_map(Step::gaps).collect();
    let others = [
        (
            steps.iter().any(|step| matches!(step.edit, Edit::Account(_))),
            "A job whose account does not exist runs as default, with no warning.",
        ),
        (some(Pool::has_nodes), "Pods that name a pool's node, or are bound to one, are not rejected."),
        (
            some(Pool::confines),
            "A confined job that names another node is refused by that node, not by the API server.",
        ),
        (some(|pool| !pool.taints.is_empty()), "Pods that tolerate every taint are not steered away."),
        (
            some(|pool| pool.has_nodes() && pool.label.is_none()),
            "In a pool with no label, a pod with a selector or an affinity is not rejected.",
        ),
        (
            some(|pool| !Action::Inject.is_taken_in(pool.mode)),
            "Audit mode shows only in the API server's audit log, and says nothing of jobs.",
        ),
        (true, "Applying an injected pod's manifest again may fail."),
        (true, "There is no log, metric, alert or report."),
    ];
    let others = others.into_iter().filter(|(applies, _)| *applies).map(|(_, loss)| loss);
    of_injection.into_iter().chain(others).map(str::to_owned).collect()
}
