//! The rejection rules as a ValidatingAdmissionPolicy.

use serde::Serialize;

use super::filter;
use crate::policy::Mode;
use crate::rules::cel::{self, Named, Scope};
use crate::rules::{Condition, Field, RejectionRule, Rules, all, any, not};

/// The fields of the ValidatingAdmissionPolicy's spec that the server owns. Empty means off.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Backstop {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    match_conditions: Vec<Named>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    variables: Vec<Named>,
    /// Written even when empty, which takes the list back from whoever edited it by hand.
    validations: Vec<Validation>,
}

#[derive(Debug, Serialize)]
struct Validation {
    expression: String,
    message: String,
    reason: &'static str,
}

/// What etcd stores by default, less room for the object's metadata.
pub(super) const MAX_BYTES: usize = 1_400_000;

pub fn compile(rules: &Rules) -> Backstop {
    if rules.policy.backstop { of_mode(rules, Mode::Enforce) } else { Backstop::default() }
}

/// What the pools in this mode would reject. One that would be too large leaves out updates, which halves it.
pub(super) fn of_mode(rules: &Rules, mode: Mode) -> Backstop {
    let whole = render(rules, mode, false);
    if whole.bytes() <= MAX_BYTES { whole } else { render(rules, mode, true) }
}

pub(super) fn render(rules: &Rules, mode: Mode, is_for_creations: bool) -> Backstop {
    let (mut scope, mut validations) = (Scope::with_variables(is_for_creations), Vec::new());
    let mut reject = |rejection_rules: &[RejectionRule], lead: &str, is_certain: Condition| {
        for alike in rejection_rules.chunk_by(|a, b| (a.field, a.verb) == (b.field, b.verb)) {
            let committed = any(alike.iter().map(|rule| all([rule.says.clone(), rule.counts.clone()])));
            let expression = not(all([committed, is_certain.clone()])).to_cel(&mut scope);
            let RejectionRule { field, verb, .. } = &alike[0];
            let objects = alike.iter().map(|rule| rule.object.as_str()).collect::<Vec<_>>().join(" or ");
            let message =
                format!("runner-gate: {lead}{field} {verb} {objects}. Remove it, or have the policy exempt this pod");
            validations.extend((expression != cel::TRUE).then_some(Validation {
                expression,
                message,
                reason: "Forbidden",
            }));
        }
    };
    for (pool, of_pool) in rules.pools().filter(|(pool, _)| pool.mode == mode) {
        let (guard, lead) =
            (&of_pool.nodes, format!("the nodes of pool \"{}\" are reserved for its CI jobs, but ", pool.name));
        let could_get_there = not(any([guard.may_be_ruled_out.clone(), of_pool.is_excepted.clone()]));
        reject(&guard.aims, &lead, all([could_get_there.clone(), not(guard.may_have_aimed.clone())]));
        reject(&guard.tolerations, &lead, all([could_get_there, not(Field::NodeName.is(["*"]))]));
        reject(&of_pool.accounts, "", Condition::ALWAYS);
        reject(&of_pool.confinement.rejection_rules, "", Condition::ALWAYS);
    }
    if validations.is_empty() {
        return Backstop::default();
    }
    // Variables are evaluated on first use, so those that a request does not reach cost nothing.
    let variables = scope.variables.unwrap_or_default();
    let operations = if is_for_creations { cel::IS_CREATE } else { cel::TRUE };
    let match_conditions =
        vec![Named { name: "runner-gate".into(), expression: cel::all([operations.into(), filter::guard(rules)]) }];
    Backstop { match_conditions, variables, validations }
}

impl Backstop {
    /// About what it takes in etcd, with its managed fields.
    pub(super) fn bytes(&self) -> usize {
        let named = self.match_conditions.iter().chain(&self.variables).map(|each| each.expression.len() + 80);
        named.chain(self.validations.iter().map(|each| each.expression.len() + each.message.len() + 20)).sum()
    }

    pub fn is_off(&self) -> bool {
        self.validations.is_empty()
    }
}
