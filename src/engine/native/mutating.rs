//! The injection list as two MutatingAdmissionPolicies. The API server runs them in either order.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::plan::{self, AccountLookup, Step};
use super::{account, backstop, filter, patch};
use crate::engine::decide::{self, Snapshot};
use crate::engine::policy::{Pattern, Policy, Pool};
use crate::engine::rules::cel::{self, Scope};
use crate::engine::rules::{Action, Edit, PoolRules, Rules, Subject, any, is_unclaimed};

/// The ends of the policies' names, and of their bindings'.
pub const PLACEMENT: &str = "inject";
pub const ACCOUNT: &str = "account";

/// The spec of each policy that has anything to do.
pub fn compile(rules: &Rules) -> BTreeMap<&'static str, Value> {
    let specs = [(PLACEMENT, placement(rules)), (ACCOUNT, account(rules))];
    specs.into_iter().filter_map(|(name, spec)| Some((name, spec?))).collect()
}

pub fn is_too_large(rules: &Rules) -> bool {
    compile(rules).values().any(|spec| {
        let mut parts = ["matchConditions", "variables"].into_iter().filter_map(|key| spec[key].as_array()).flatten();
        spec.to_string().len() > backstop::MAX_BYTES
            || parts.any(|part| part["expression"].as_str().is_some_and(|text| text.len() > cel::MAX_EXPRESSION_BYTES))
    })
}

/// The end of the name of each binding of the account policy, and the account that it looks up.
pub fn account_bindings(policy: &Policy) -> impl Iterator<Item = (String, AccountLookup<'_>)> {
    let name = |index: usize| if index == 0 { ACCOUNT.to_owned() } else { format!("{ACCOUNT}-{}", index + 1) };
    plan::account_lookups(policy).into_iter().enumerate().map(move |(index, lookup)| (name(index), lookup))
}

/// What the policies would add to this pod.
pub fn edits(snapshot: &Snapshot, mut subject: Subject<'_>) -> Vec<Edit> {
    subject.has_allow_list = snapshot.allow_lists.has(subject.requester.namespace);
    let steps = snapshot.rules.injector(&subject).map(|pool| plan::steps(&snapshot.rules, pool)).unwrap_or_default();
    let due = steps.into_iter().filter(|step| step.condition().holds(&subject));
    due.flat_map(|step| match step.edit {
        Edit::Account(name) => decide::account_edits(snapshot, &subject, &name).unwrap_or_default(),
        edit => vec![edit],
    })
    .collect()
}

fn placement(rules: &Rules) -> Option<Value> {
    let mut scope = Scope::with_variables(true);
    let plans: Vec<_> = injecting(rules).map(|pool| (pool, plan::steps(rules, pool))).collect();
    let addition = |step: &Step, scope: &mut Scope| match patch::of_edit(&step.edit) {
        Some(list) => cel::only_if(step.condition().to_cel(scope), list),
        None => "[]".into(),
    };
    let lists = plans.iter().map(|(pool, steps)| (*pool, scope.join(steps.iter(), addition, cel::concat))).collect();
    let additions = of_own_pool(&mut scope, rules, lists)?;
    Some(spec(rules, scope, additions, "[]", filter::candidates(rules)))
}

fn account(rules: &Rules) -> Option<Value> {
    let mut scope = Scope::with_variables(true);
    let additions = account::additions(&mut scope);
    let plans: Vec<_> = injecting(rules).map(|pool| (pool, plan::steps(rules, pool))).collect();
    let lists =
        plans.iter().map(|(pool, steps)| (*pool, cel::only_if(account::is_due(&mut scope, steps), additions.clone())));
    let lists = lists.collect();
    let (additions, removals) = (of_own_pool(&mut scope, rules, lists)?, account::removals(&mut scope));
    let mut spec = spec(
        rules,
        scope,
        additions,
        &removals,
        cel::all([account::may_be_due(&rules.policy), filter::candidates(rules)]),
    );
    spec["paramKind"] = json!({"apiVersion": "v1", "kind": "ServiceAccount"});
    Some(spec)
}

fn injecting(rules: &Rules) -> impl Iterator<Item = (&Pool, &PoolRules)> {
    rules.pools().filter(|(pool, _)| Action::Inject.is_taken_in(pool.mode))
}

/// The list of the pool that injects the pod. `None` if all are empty.
fn of_own_pool(scope: &mut Scope, rules: &Rules, lists: Vec<((&Pool, &PoolRules), String)>) -> Option<String> {
    let injector = injector(scope, rules);
    let if_own = |((pool, _), list): ((&Pool, &PoolRules), String), scope: &mut Scope| {
        // A record could not give another pool's label back. A job must not get out of confinement by forging one.
        let is_unclaimed = any([is_unclaimed(pool), rules.is_confined.clone()]).to_cel(scope);
        cel::only_if(cel::all([format!("{injector} == {}", pool.index), is_unclaimed]), list)
    };
    Some(scope.join(lists.into_iter(), if_own, cel::concat)).filter(|list| list != "[]")
}

/// CEL for [`Rules::injector`]. It gives the pool's index, or -1.
fn injector(scope: &mut Scope, rules: &Rules) -> String {
    let ranks = rules.pools().map(|(_, pool)| pool.roles.claims.len()).max().unwrap_or(0);
    let mut first = "-1".to_owned();
    for rank in (0..ranks).rev() {
        let claims: Vec<String> = rules.pools().map(|(_, pool)| pool.roles.claims[rank].to_cel(scope)).collect();
        if claims.iter().any(|claim| claim != cel::FALSE) {
            let index = scope.name("claimant", format!("[{}].indexOf(true)", claims.join(", ")));
            first = format!("({index} >= 0 ? {index} : {first})");
        }
    }
    let is_left_alone = any([rules.identity.is_daemon.clone(), rules.identity.goes_anywhere.clone()]).to_cel(scope);
    scope.name("pool", format!("({is_left_alone} ? -1 : {first})"))
}

fn spec(rules: &Rules, mut scope: Scope, additions: String, removals: &str, condition: String) -> Value {
    let annotations = |pool: &Pool| pool.jobs.annotations.iter().map(|it| it.key.len() + it.value.len()).sum::<usize>();
    let reserve = rules.policy.pools.iter().map(annotations).max().unwrap_or(0);
    let mutation = patch::mutation(&mut scope, additions, removals, reserve);
    let mut spec = idle();
    spec["matchConditions"][0]["expression"] = json!(condition);
    spec["mutations"][0]["jsonPatch"]["expression"] = json!(mutation);
    spec["variables"] = json!(scope.variables);
    if let Some(names) = job_namespaces(rules) {
        spec["matchConstraints"]["namespaceSelector"] = namespaces("In", json!(names));
    }
    spec
}

/// `None` if a selector cannot list them.
fn job_namespaces(rules: &Rules) -> Option<BTreeSet<&str>> {
    let runners = injecting(rules).flat_map(|(pool, _)| &pool.runners);
    let patterns = runners.flat_map(|runner| runner.job_namespace_patterns()).map(Pattern::as_str);
    patterns.map(|name| (!name.contains('*')).then_some(name)).collect()
}

/// A policy that does nothing.
pub(super) fn idle() -> Value {
    json!({
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "Never",
        "matchConstraints": pods(&["CREATE"]),
        "matchConditions": [{"name": "runner-gate", "expression": cel::FALSE}],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": r#"[JSONPatch{op: "test", path: "/kind", value: "Pod"}]"#}}],
    })
}

/// The defaults are spelled out, so that what is stored equals what was written.
pub(super) fn pods(operations: &[&str]) -> Value {
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": operations, "resources": ["pods"],
        "scope": "Namespaced",
    });
    json!({"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}, "resourceRules": [rule]})
}

pub(super) fn namespaces(operator: &str, names: Value) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": operator, "values": names}]})
}
