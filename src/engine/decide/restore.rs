//! Puts back what we added, when an update would take it away.
//!
//! Applying a manifest again replaces lists such as tolerations whole, and the API server refuses a pod that loses
//! part of its placement.

use itertools::Itertools;

use super::decision::Decision;
use super::snapshot::Snapshot;
use crate::engine::pod::gitlab::hosts_of;
use crate::engine::pod::{CONFINED_LABEL, POOL_LABEL, Pod};
use crate::engine::policy::{ARCH_LABEL, Label, OS_LABEL, Pool};
use crate::engine::rules::{Action, Edit, Grant, PoolRules, Reason};

pub fn restore<'p>(snapshot: &'p Snapshot, old: Pod<'_>, new: Pod<'_>) -> Vec<Decision<'p>> {
    let mut restored = Vec::new();
    // As at creation, confinement goes first.
    let pools = snapshot.rules.pools().sorted_by_key(|(pool, _)| old.label(CONFINED_LABEL) != Some(&pool.name));
    let of_pools = pools.filter_map(|(pool, rules)| {
        let injected = (old.label(POOL_LABEL) == Some(&pool.name)).then(|| injected(rules, old, new));
        let steered = pool.label.iter().filter(|_| pool.taints.iter().any(|taint| old.spec.tolerates(taint)));
        let mut edits = Vec::new();
        let confined = (old.label(CONFINED_LABEL) == Some(&pool.name)).then(|| confined(pool, new));
        for edit in confined.into_iter().chain(injected).flatten().chain(steered.cloned().map(Edit::Avoid)) {
            if edit.is_in(old) && !edit.is_in(new) && !restored.contains(&edit) {
                restored.push(edit.clone());
                edits.push(edit);
            }
        }
        let message = Edit::list(&edits);
        (!edits.is_empty())
            .then(|| Decision { edits, ..Decision::new(pool, Action::Restore, Reason::Reapplied, message) })
    });
    of_pools.collect()
}

fn confined(pool: &Pool, new: Pod<'_>) -> Vec<Edit> {
    let label = pool.label.iter().filter(|label| new.spec.node_selector.get(&label.key).is_none());
    label.cloned().map(Edit::Select).chain(pool.taints.iter().cloned().map(Edit::Tolerate)).collect()
}

/// What the pool may have given the job, less what the update overrides on purpose.
fn injected(rules: &PoolRules, old: Pod<'_>, new: Pod<'_>) -> Vec<Edit> {
    let as_selected = |key: &str| old.spec.node_selector.get(key).map(|value| Edit::Select(Label::of(key, value)));
    let edits = rules.injections.iter().flat_map(|injection| match &injection.grant {
        Grant::Edit(edit) => vec![edit.clone()],
        Grant::Platform(arch) => {
            let by_affinity =
                [Edit::Require(ARCH_LABEL, hosts_of(&"arm").to_vec()), Edit::Prefer(Label::of(ARCH_LABEL, arch))];
            [OS_LABEL, ARCH_LABEL].into_iter().filter_map(as_selected).chain(by_affinity).collect()
        }
        Grant::Account(name) => vec![Edit::Account(name.clone())],
    });
    let is_restorable = |edit: &Edit| match edit {
        // These may change.
        Edit::Label(_) | Edit::Annotation(_) => false,
        Edit::Select(label) => new.spec.node_selector.get(&label.key).is_none(),
        Edit::Account(_) => new.spec.account() == "default",
        _ => true,
    };
    edits.filter(is_restorable).collect()
}
