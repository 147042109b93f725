//! The match conditions that keep bystanders from calling the webhook.
//!
//! The time that the API server takes to compile an expression grows with the square of its calls. So a
//! large policy makes the lists in a filter longer, and never adds to its logic.

use crate::rules::cel::{self, IS_CREATE, Scope};
use crate::rules::{Condition, Field, Offence, PoolRules, Rules, all, any, names_nodes, not};

/// A filter that hides nothing.
pub const EVERYTHING: &str = cel::TRUE;

/// Up to this many runners, the filter tells pools apart, which spares each job its validating call.
const FEW_RUNNERS: usize = 8;
const MAX_TOLERATIONS: usize = 64;
const PLACEMENT_CHANGED: &str = "object.spec.?tolerations != oldObject.spec.?tolerations \
    || object.spec.?nodeSelector != oldObject.spec.?nodeSelector || object.spec.?affinity != oldObject.spec.?affinity";

/// The expression for the webhook of this name, if it is one that has a filter.
pub fn for_webhook(name: &str, rules: &Rules) -> Option<String> {
    let identity = &rules.identity;
    Some(match name.split('.').next()? {
        "inject" => {
            let is_job = all([identity.by_runner.widened(usize::MAX), identity.has_some_markers.clone()]);
            let may_be_injected =
                cel::all([IS_CREATE.into(), inline(&any([is_job, identity.has_pause_label.clone()]))]);
            let updates_too = if rules.policy.backstop { cel::TRUE } else { IS_CREATE };
            cel::all([updates_too.into(), cel::any([may_be_injected, guard(rules)])])
        }
        "guard" => guard(rules),
        "bindings" => cel::all([guards_nodes(rules), inline(&not(identity.is_exempt.clone()))]),
        "workloads" => {
            let template = "(has(object.spec.jobTemplate) ? object.spec.jobTemplate.spec : object.spec).template";
            let is_allowed_daemon =
                cel::all([r#"request.kind.kind == "DaemonSet""#.into(), inline(&identity.allows_daemons)]);
            let is_free = inline(&any([identity.by_control_plane.clone(), identity.is_exempt_namespace.clone()]));
            let nodes = concerns_nodes(rules, "pod", Field::NodeName.is(["*"]), Condition::ALWAYS);
            // Match conditions have no variables, but a one-item list names a value too.
            cel::all([cel::not(cel::any([is_free, is_allowed_daemon])), format!("[{template}].exists(pod, {nodes})")])
        }
        _ => return None,
    })
}

/// Whether the guard could have anything to say about this pod.
pub(super) fn guard(rules: &Rules) -> String {
    let has_few_runners = rules.pools().map(|(pool, _)| pool.runners.len()).sum::<usize>() <= FEW_RUNNERS;
    let as_outsider = rules.pools().map(|(_, pool)| all([said(node_offences(pool)), not(pool.roles.member.clone())]));
    let is_bound = all([Field::NodeName.is(["*"]), Field::Operation.is(["CREATE"])]);
    let nodes =
        concerns_nodes(rules, "object", is_bound, if has_few_runners { any(as_outsider) } else { Condition::ALWAYS });
    let accounts = inline(&said(rules.pools().flat_map(|(_, pool)| &pool.accounts)));
    let is_free = any([rules.identity.is_exempt.clone(), rules.identity.goes_anywhere.clone()]);
    cel::all([
        cel::any([IS_CREATE.into(), PLACEMENT_CHANGED.into()]),
        cel::any([nodes, accounts]),
        inline(&not(is_free)),
    ])
}

/// Whether the pod's placement could have to do with a pool's nodes. `refinement` is asked last.
fn concerns_nodes(rules: &Rules, pod: &'static str, is_bound: Condition, refinement: Condition) -> String {
    let scope = &mut Scope::inline(pod);
    let keys = rules.pools().flat_map(|(pool, _)| &pool.taints).map(|taint| taint.key.as_str()).chain([""]);
    let many_tolerations = format!("size({pod}.spec.?tolerations.orValue([])) > {MAX_TOLERATIONS}");
    // A cheap first test, which plain pods fail.
    let says_anything = cel::any([
        format!("has({pod}.spec.nodeName) || has({pod}.spec.nodeSelector) || has({pod}.spec.affinity)"),
        many_tolerations.clone(),
        Field::TolerationKey.is(keys).to_cel(scope),
    ]);
    // An expression that runs out of budget skips the webhook, so a large pod must not get that far.
    let terms = scope.terms();
    let is_large = format!(
        "{many_tolerations} || size({pod}.spec.?nodeSelector.orValue({{}})) > 64 || size({terms}) > 16 \
         || {terms}.exists(t, size(t.?matchExpressions.orValue([])) + size(t.?matchFields.orValue([])) > 16)"
    );
    let mentions = all([said(rules.pools().flat_map(|(_, pool)| node_offences(pool))), refinement]);
    cel::all([
        guards_nodes(rules),
        says_anything,
        cel::any([is_large, any([is_bound, names_nodes(), mentions]).to_cel(scope)]),
    ])
}

fn node_offences(pool: &PoolRules) -> impl Iterator<Item = &Offence> {
    pool.nodes.aims.iter().chain(&pool.nodes.tolerations)
}

fn said<'r>(offences: impl Iterator<Item = &'r Offence>) -> Condition {
    any(offences.map(|offence| offence.says.clone())).widened(usize::MAX)
}

fn guards_nodes(rules: &Rules) -> String {
    rules.pools().any(|(pool, _)| pool.has_nodes()).to_string()
}

fn inline(condition: &Condition) -> String {
    condition.to_cel(&mut Scope::inline("object"))
}
