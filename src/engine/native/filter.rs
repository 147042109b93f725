//! The match conditions that keep bystanders from calling the webhook.
//!
//! The time that the API server takes to compile an expression grows with the square of its calls. So a
//! large policy makes the lists in a filter longer, and never adds to its logic.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::pod::{CONFINED_LABEL, POOL_LABEL};
use crate::engine::policy::{Backstop, Pattern};
use crate::engine::rules::cel::{self, IS_CREATE, Scope};
use crate::engine::rules::{Condition, Field, PoolRules, RejectionRule, Rules, all, any, names_nodes, not};

/// A filter that hides nothing.
pub const EVERYTHING: &str = cel::TRUE;
/// An expression may have 100,000 characters, and during a rollout it holds the filters of two policies.
pub const MAX_BYTES: usize = 49_000;

/// Up to this many runners, the filter tells pools apart, which spares each job its validating call.
const FEW_RUNNERS: usize = 8;
const MAX_TOLERATIONS: usize = 64;
const PLACEMENT_CHANGED: &str = "(object.spec.?tolerations != oldObject.spec.?tolerations \
    || object.spec.?nodeSelector != oldObject.spec.?nodeSelector || object.spec.?affinity != oldObject.spec.?affinity \
    || object.spec.?serviceAccountName != oldObject.spec.?serviceAccountName)";

/// Renders one filter, with no list longer than `max_list_bytes`.
#[derive(Clone, Copy)]
struct Filter<'r> {
    rules: &'r Rules,
    max_list_bytes: usize,
}

/// Each webhook's filter, under the first word of the webhook's name.
pub fn by_webhook(rules: &Rules) -> BTreeMap<&'static str, String> {
    let bindings =
        |filter: Filter<'_>| cel::all([filter.guards_nodes(), filter.unless(rules.identity.is_exempt.clone())]);
    BTreeMap::from([
        ("inject", fitted(rules, Filter::inject)),
        ("guard", guard(rules)),
        ("bindings", fitted(rules, bindings)),
        ("workloads", fitted(rules, Filter::workloads)),
    ])
}

pub(super) fn guard(rules: &Rules) -> String {
    fitted(rules, Filter::guard)
}

/// A cheap test for the jobs that are held to their pools' limits. No job's author can raise its cost.
pub(super) fn held_jobs(rules: &Rules) -> String {
    let is_free = any([rules.identity.is_exempt.clone(), rules.identity.goes_anywhere.clone()]);
    // Leaving out the exemptions would reject exempt pods, so they stay however long they are.
    cel::all([fitted(rules, |filter| inline(&filter.may_be_job())), inline(&not(is_free))])
}

/// A cheap test that every job and pause pod passes.
pub(super) fn candidates(rules: &Rules) -> String {
    fitted(rules, Filter::may_be_injected)
}

/// Gives up the longest lists until it fits. More pods then call the webhook, and plain ones still do not.
fn fitted<'r>(rules: &'r Rules, render: impl Fn(Filter<'r>) -> String) -> String {
    let mut attempts =
        [MAX_BYTES, 16_000, 4000].into_iter().map(|max_list_bytes| render(Filter { rules, max_list_bytes }));
    attempts.find(|expression| expression.len() <= MAX_BYTES).unwrap_or_else(|| EVERYTHING.into())
}

impl Filter<'_> {
    fn may_be_injected(self) -> String {
        inline(&any([self.may_be_job(), self.rules.identity.has_pause_label.clone()]))
    }

    fn inject(self) -> String {
        let may_be_injected = cel::all([IS_CREATE.into(), self.may_be_injected()]);
        let was_changed_by_us = cel::any([
            "oldObject.spec.?affinity.?nodeAffinity.hasValue()".into(),
            inline(&Field::LabelKey.is([POOL_LABEL, CONFINED_LABEL]).before()),
        ]);
        let may_undo = cel::all([cel::not(IS_CREATE.into()), PLACEMENT_CHANGED.into(), was_changed_by_us]);
        let updates_too = if self.rules.policy.backstop == Backstop::All { cel::TRUE } else { IS_CREATE };
        cel::any([may_be_injected, may_undo, cel::all([updates_too.into(), self.guard()])])
    }

    /// Whether the guard could have anything to say about this pod.
    fn guard(self) -> String {
        let (rules, identity) = (self.rules, &self.rules.identity);
        let has_few_runners = rules.pools().map(|(pool, _)| pool.runners.len()).sum::<usize>() <= FEW_RUNNERS;
        let as_outsider =
            rules.pools().map(|(_, pool)| all([self.said(node_rules(pool)), not(pool.roles.member.clone())]));
        let is_bound = all([Field::NodeName.is(["*"]), Condition::IsCreation]);
        let nodes =
            self.concerns_nodes("object", is_bound, if has_few_runners { any(as_outsider) } else { Condition::ALWAYS });
        let rejection_rules = || rules.pools().flat_map(|(_, pool)| &pool.accounts);
        let accounts = match has_few_runners && self.max_list_bytes == MAX_BYTES {
            true => any(rejection_rules().map(RejectionRule::is_broken)),
            false => self.said(rejection_rules()),
        };
        let accounts = inline(&all([self.may_be_job(), accounts]));
        let is_free = any([identity.is_exempt.clone(), identity.goes_anywhere.clone()]);
        cel::all([
            cel::any([IS_CREATE.into(), PLACEMENT_CHANGED.into()]),
            // A job must not be able to make this run out of budget before its account is looked at.
            cel::any([self.may_be_confined(has_few_runners), accounts, nodes]),
            self.unless(is_free),
        ])
    }

    /// It leaves out the test for privileges, whose cost a job's author could raise until the webhook is skipped.
    fn may_be_confined(self, tells_pools_apart: bool) -> String {
        let confining: Vec<_> = self.rules.pools().filter(|(pool, _)| pool.confines()).collect();
        let jobs = confining.iter().flat_map(|(_, pool)| [pool.roles.job.clone(), pool.roles.by_runner.clone()]);
        let is_job = if tells_pools_apart { any(jobs) } else { self.may_be_job() };
        let was_confined = Condition::Label(CONFINED_LABEL.into(), Pattern::new("*")).before();
        cel::all([(!confining.is_empty()).to_string(), inline(&any([is_job, was_confined]))])
    }

    fn workloads(self) -> String {
        let identity = &self.rules.identity;
        let template = "(has(object.spec.jobTemplate) ? object.spec.jobTemplate.spec : object.spec).template";
        let nodes = self.concerns_nodes("pod", Field::NodeName.is(["*"]), Condition::ALWAYS);
        cel::all([
            self.unless(any([identity.by_control_plane.clone(), identity.is_exempt_namespace.clone()])),
            cel::any([r#"request.kind.kind != "DaemonSet""#.into(), self.unless(identity.allows_daemons.clone())]),
            // Match conditions have no variables, but a one-item list names a value too.
            format!("[{template}].exists(pod, {nodes})"),
        ])
    }

    /// Whether the pod's placement could have to do with a pool's nodes. `refinement` is asked last.
    fn concerns_nodes(self, pod: &'static str, is_bound: Condition, refinement: Condition) -> String {
        let scope = &mut Scope::inline(pod);
        let keys: BTreeSet<&str> =
            self.rules.pools().flat_map(|(pool, _)| &pool.taints).map(|taint| &*taint.key).chain([""]).collect();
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
        let mentions = all([self.said(self.rules.pools().flat_map(|(_, pool)| node_rules(pool))), refinement]);
        let concerns = any([is_bound, names_nodes(), mentions]).to_cel(scope);
        cel::all([self.guards_nodes(), says_anything, cel::any([is_large, concerns])])
    }

    fn may_be_job(self) -> Condition {
        let identity = &self.rules.identity;
        all([identity.by_runner.widened(self.max_list_bytes), identity.has_some_markers.clone()])
    }

    fn said<'o>(self, rejection_rules: impl Iterator<Item = &'o RejectionRule>) -> Condition {
        any(rejection_rules.map(|rule| rule.says.clone())).widened(self.max_list_bytes)
    }

    fn unless(self, is_free: Condition) -> String {
        Some(inline(&not(is_free)))
            .filter(|expression| expression.len() <= self.max_list_bytes)
            .unwrap_or_else(|| cel::TRUE.into())
    }

    fn guards_nodes(self) -> String {
        self.rules.pools().any(|(pool, _)| pool.has_nodes()).to_string()
    }
}

fn node_rules(pool: &PoolRules) -> impl Iterator<Item = &RejectionRule> {
    pool.nodes.aims.iter().chain(&pool.nodes.tolerations)
}

fn inline(condition: &Condition) -> String {
    condition.to_cel(&mut Scope::inline("object"))
}
