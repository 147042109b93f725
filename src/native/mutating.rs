//! The injection list as two MutatingAdmissionPolicies. The API server runs them in either order.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{account, backstop, filter, patch, placement};
use crate::pod::{POOL_LABEL, gitlab};
use crate::policy::{Pattern, Pool};
use crate::rules::cel::{self, Scope};
use crate::rules::{Action, Condition, PoolRules, Rules, any, not};

/// The ends of the policies' names, and of their bindings'.
pub const PLACEMENT: &str = "inject";
pub const ACCOUNT: &str = "account";
const MAX_EXPRESSION_BYTES: usize = 100_000;

/// The spec of each policy that has anything to do.
pub fn compile(rules: &Rules) -> BTreeMap<&'static str, Value> {
    let specs = [(PLACEMENT, placement(rules)), (ACCOUNT, account(rules))];
    specs.into_iter().filter_map(|(name, spec)| Some((name, spec?))).collect()
}

pub fn is_too_large(rules: &Rules) -> bool {
    compile(rules).values().any(|spec| {
        let mut parts = ["matchConditions", "variables"].into_iter().filter_map(|key| spec[key].as_array()).flatten();
        spec.to_string().len() > backstop::MAX_BYTES
            || parts.any(|part| part["expression"].as_str().is_some_and(|text| text.len() > MAX_EXPRESSION_BYTES))
    })
}

fn placement(rules: &Rules) -> Option<Value> {
    let mut scope = Scope::with_variables(true);
    let lists = injecting(rules).map(|pool| (pool, placement::additions(&mut scope, rules, pool))).collect();
    let additions = of_own_pool(&mut scope, rules, lists)?;
    Some(spec(rules, scope, additions, "[]", filter::candidates(rules)))
}

fn account(rules: &Rules) -> Option<Value> {
    let mut scope = Scope::with_variables(true);
    let additions = account::additions(&mut scope);
    let lists =
        injecting(rules).map(|pool| (pool, cel::only_if(account::is_due(&mut scope, pool.1), additions.clone())));
    let lists = lists.collect();
    let (additions, removals) = (of_own_pool(&mut scope, rules, lists)?, account::removals(&mut scope));
    let condition = cel::all([account::may_be_due(&rules.policy), filter::candidates(rules)]);
    let mut spec = spec(rules, scope, additions, &removals, condition);
    spec["paramKind"] = json!({"apiVersion": "v1", "kind": "ServiceAccount"});
    let is_all_gitlab = injecting(rules).flat_map(|(pool, _)| &pool.runners).all(|runner| runner.pod_labels.is_empty());
    // Each account in its namespace would cost a bystander one condition.
    if is_all_gitlab && job_namespaces(rules).is_none() {
        spec["matchConstraints"]["objectSelector"] =
            json!({"matchExpressions": [{"key": gitlab::NAME_LABEL, "operator": "Exists"}]});
    }
    Some(spec)
}

fn injecting(rules: &Rules) -> impl Iterator<Item = (&Pool, &PoolRules)> {
    rules.pools().filter(|(pool, _)| Action::Inject.is_taken_in(pool.mode))
}

/// The list of the pool that injects the pod. `None` if all are empty.
fn of_own_pool(scope: &mut Scope, rules: &Rules, lists: Vec<((&Pool, &PoolRules), String)>) -> Option<String> {
    let injector = injector(scope, rules);
    let labelled = |name: &str| Condition::Label(POOL_LABEL.into(), Pattern::new(name));
    let if_own = |((pool, _), list): ((&Pool, &PoolRules), String), scope: &mut Scope| {
        // A receipt could not give another pool's label back.
        let is_unclaimed = any([not(labelled("*")), labelled(&pool.name)]).to_cel(scope);
        cel::only_if(cel::all([format!("{injector} == {}", pool.index), is_unclaimed]), list)
    };
    Some(scope.join(lists.into_iter(), if_own, cel::concat)).filter(|list| list != "[]")
}

/// As [`Rules::injector`]: the pool's index, or -1.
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
    job_namespaces(rules)
        .iter()
        .for_each(|names| spec["matchConstraints"]["namespaceSelector"] = namespaces("In", json!(names)));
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
