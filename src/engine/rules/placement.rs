//! What a pod's placement says about a taint or a label.

use super::condition::{Condition, TermTest, all, any, not};
use super::field::Field;
use crate::engine::pod::HOSTNAME_LABEL;
use crate::engine::policy::{Label, Taint};

/// A toleration was written for this very taint, whatever the effect.
pub fn names(taint: &Taint) -> Condition {
    Field::NamedTaint.is([format!("{}={}", taint.key, taint.value)])
}

pub fn tolerates(taint: &Taint) -> Condition {
    if taint.is_for_any_value() {
        return any([in_effect(&taint.key, taint), in_effect("", taint)]);
    }
    let by_value = all([names(taint), in_effect(&format!("{}={}", taint.key, taint.value), taint)]);
    any([by_value, tolerates_by_key(taint), in_effect("", taint)])
}

/// By the key without the value. The keyless toleration that add-ons have does not count.
pub fn tolerates_by_key(taint: &Taint) -> Condition {
    let key = &taint.key;
    let by_number = taint
        .value
        .parse()
        .map(|number| all([in_effect(&format!("{key}~"), taint), Condition::Compares(taint.clone().into(), number)]));
    any([in_effect(key, taint)].into_iter().chain(by_number))
}

fn in_effect(stem: &str, taint: &Taint) -> Condition {
    Field::Toleration.is([format!("{stem}:"), format!("{stem}:{}", taint.effect.as_ref())])
}

pub fn selects(label: &Label) -> Condition {
    Field::Selected.is([label.to_string()])
}

/// Every term of the required affinity asks for the label.
pub fn requires(label: &Label) -> Condition {
    all([Field::Asked.is([label.to_string()]), Condition::EveryTerm(vec![TermTest::AsksFor(label.clone())])])
}

/// The pod's own words leave it no node with this label.
pub fn rules_out(label: &Label) -> Condition {
    let has_other_value = all([Condition::SelectsBy(label.key.clone()), not(selects(label))]);
    any([has_other_value, Condition::EveryTerm(vec![TermTest::Excludes(label.clone())])])
}

pub fn mentions(key: &str) -> Condition {
    any([Condition::SelectsBy(key.into()), Condition::SomeTerm(TermTest::Mentions(key.into()))])
}

pub fn is_constrained() -> Condition {
    any([Field::Selected.is(["*"]), Condition::EveryTerm(vec![TermTest::Anything])])
}

pub fn selects_a_host() -> Condition {
    Condition::SelectsBy(HOSTNAME_LABEL.into())
}

/// Whose nodes they are is more than a condition can know.
pub fn names_nodes() -> Condition {
    any([selects_a_host(), Condition::SomeTerm(TermTest::NamesNodes)])
}
