//! The rejection rules as ValidatingAdmissionPolicies.

use serde::Serialize;

use super::filter;
use crate::engine::policy::{self, Mode, Pool};
use crate::engine::rules::cel::{self, Named, Scope};
use crate::engine::rules::{Condition, Field, PoolRules, Reason, RejectionRule, Rules, all, any, not};

/// The account rules have a policy of their own. They outlast `suspend rejections`, and no costly pod can use up
/// their budget.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// The guard and confinement.
    Nodes,
    Accounts,
}

/// The fields of a ValidatingAdmissionPolicy's spec that the server owns. Empty means off.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Backstop {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    match_conditions: Vec<Named>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    variables: Vec<Named>,
    /// Written even when empty, which takes the list back from whoever edited it by hand.
    validations: Vec<Validation>,
    #[serde(skip)]
    pub(super) has_dropped_updates: bool,
}

#[derive(Debug, Serialize)]
struct Validation {
    expression: String,
    message: String,
    reason: &'static str,
}

struct Builder {
    scope: Scope,
    validations: Vec<Validation>,
}

/// What etcd stores by default, less room for the object's metadata.
pub(super) const MAX_BYTES: usize = 1_400_000;

impl Part {
    pub const ALL: [Self; 2] = [Self::Nodes, Self::Accounts];

    /// The end of its policy's name.
    pub const fn suffix(self) -> &'static str {
        match self {
            Self::Nodes => "backstop",
            Self::Accounts => "accounts",
        }
    }
}

/// As much as the policy's `backstop` key asks for.
pub fn compile(rules: &Rules, part: Part) -> Backstop {
    match (rules.policy.backstop, part) {
        (policy::Backstop::Off, _) => Backstop::default(),
        (_, Part::Accounts) => accounts(rules, Mode::Enforce),
        (policy::Backstop::Jobs, Part::Nodes) => confinement(rules),
        (policy::Backstop::All, Part::Nodes) => nodes(rules, Mode::Enforce),
    }
}

pub(super) fn accounts(rules: &Rules, mode: Mode) -> Backstop {
    let mut builder = Builder::new(true);
    for (_, of_pool) in rules.pools().filter(|(pool, _)| pool.account_mode == mode) {
        builder.reject(&of_pool.accounts, "", Condition::ALWAYS, Condition::ALWAYS);
    }
    builder.finish(filter::held_jobs(rules))
}

fn confinement(rules: &Rules) -> Backstop {
    let mut builder = Builder::new(true);
    let is_tractable = is_tractable(rules, Mode::Enforce);
    for (_, of_pool) in rules.pools().filter(|(pool, _)| pool.mode == Mode::Enforce) {
        builder.confine(of_pool, &is_tractable);
    }
    builder.finish(filter::held_jobs(rules))
}

/// What the pools in this mode would reject. One that would be too large leaves out updates, which halves it.
pub(super) fn nodes(rules: &Rules, mode: Mode) -> Backstop {
    let whole = render_nodes(rules, mode, false);
    if whole.fits() { whole } else { Backstop { has_dropped_updates: true, ..render_nodes(rules, mode, true) } }
}

fn render_nodes(rules: &Rules, mode: Mode, is_for_creations: bool) -> Backstop {
    let mut builder = Builder::new(is_for_creations);
    let is_tractable = is_tractable(rules, mode);
    for (pool, of_pool) in rules.pools().filter(|(pool, _)| pool.mode == mode) {
        builder.guard(pool, of_pool, &is_tractable);
        builder.confine(of_pool, &is_tractable);
    }
    builder.finish(filter::guard(rules))
}

/// A policy that runs out of budget admits the pod. So nothing else is asked of a job that is refused for its size.
fn is_tractable(rules: &Rules, mode: Mode) -> Condition {
    let crowds = rules.pools().filter(|(pool, _)| pool.mode == mode).flat_map(|(_, it)| &it.confinement.crowds);
    not(any(crowds.map(RejectionRule::is_broken)).shared("crowded"))
}

impl Builder {
    fn new(is_for_creations: bool) -> Self {
        Self { scope: Scope::with_variables(is_for_creations), validations: Vec::new() }
    }

    fn guard(&mut self, pool: &Pool, rules: &PoolRules, is_tractable: &Condition) {
        let guard = &rules.nodes;
        let lead = format!("the nodes of pool \"{}\" are reserved for its CI jobs, but ", pool.name);
        let could_get_there = not(any([guard.may_be_ruled_out.clone(), rules.is_excepted.clone()]));
        let aims_anew = all([could_get_there.clone(), not(guard.may_have_aimed.clone())]);
        self.reject(&guard.aims, &lead, is_tractable.clone(), aims_anew);
        let is_unbound = all([could_get_there, not(Field::NodeName.is(["*"]))]);
        self.reject(&guard.tolerations, &lead, is_tractable.clone(), is_unbound);
    }

    fn confine(&mut self, rules: &PoolRules, is_tractable: &Condition) {
        self.reject(rules.confinement.crowds.as_slice(), "", Condition::ALWAYS, Condition::ALWAYS);
        self.reject(rules.confinement.leaves.as_slice(), "", is_tractable.clone(), Condition::ALWAYS);
    }

    /// Adds a validation for each run of rules with the same words. The two conditions are asked before and after them.
    fn reject(&mut self, rules: &[RejectionRule], lead: &str, first: Condition, last: Condition) {
        for alike in rules.chunk_by(|a, b| (a.field, a.verb) == (b.field, b.verb)) {
            let is_broken = any(alike.iter().map(RejectionRule::is_broken));
            let expression = not(all([first.clone(), is_broken, last.clone()])).to_cel(&mut self.scope);
            let RejectionRule { field, verb, reason, .. } = &alike[0];
            let objects = alike.iter().map(|rule| rule.object.as_str()).collect::<Vec<_>>().join(" or ");
            let message = format!("runner-gate: {lead}{field} {verb} {objects}. {}", way_out(*reason));
            if expression != cel::TRUE {
                self.validations.push(Validation { expression, message, reason: "Forbidden" });
            }
        }
    }

    fn finish(self, filter: String) -> Backstop {
        if self.validations.is_empty() {
            return Backstop::default();
        }
        let operations = if self.scope.is_for_creations { cel::IS_CREATE } else { cel::TRUE };
        let condition = Named { name: "runner-gate".into(), expression: cel::all([operations.into(), filter]) };
        // Variables are evaluated on first use, so those that a request does not reach cost nothing.
        let variables = self.scope.variables.unwrap_or_default();
        Backstop {
            match_conditions: vec![condition],
            variables,
            validations: self.validations,
            has_dropped_updates: false,
        }
    }
}

fn way_out(reason: Reason) -> &'static str {
    match reason {
        Reason::AccountReserved | Reason::AccountNotAllowed => "Leave the account unset",
        Reason::Oversized => "Remove some",
        _ => "Remove it, or ask the cluster's operator for an exception",
    }
}

impl Backstop {
    /// Whether etcd would store it with its managed fields, and the API server compile each expression.
    pub(super) fn fits(&self) -> bool {
        let named = self.match_conditions.iter().chain(&self.variables).map(|each| (each.expression.len(), 80));
        let validations = self.validations.iter().map(|each| (each.expression.len(), each.message.len() + 20));
        let sizes: Vec<(usize, usize)> = named.chain(validations).collect();
        sizes.iter().all(|(expression, _)| *expression <= cel::MAX_EXPRESSION_BYTES)
            && sizes.iter().map(|(expression, rest)| expression + rest).sum::<usize>() <= MAX_BYTES
    }

    pub fn is_off(&self) -> bool {
        self.validations.is_empty()
    }
}
