//! Keeps a pod off the nodes of a pool that it may not use.

use super::constraints::{MAX_PATCHED_TERMS, alternatives, excludes, is_open};
use super::decision::Decision;
use super::rejection;
use super::reservation::Reservation;
use crate::engine::policy::Exception;
use crate::engine::rules::{Action, Edit, Reason};
use crate::engine::text::OneLine;

const STEPS_A_STEERED_TERM: usize = 25;

pub fn creation<'p>(reservation: Reservation<'p, '_, '_>) -> Option<Decision<'p>> {
    let Reservation { snapshot, rules, subject, .. } = reservation;
    let node_name = &subject.pod.spec.node_name;
    let mut fields = reservation.aims(subject);
    if reservation.holds_named(node_name) {
        fields.insert(0, format!("spec.nodeName is its node {}", OneLine(node_name)));
        return Some(rejection::of_creation(reservation, Reason::NodeName, &fields));
    }
    // Ruling out is the costly question, so it is asked only of a pod that it could excuse.
    if (fields.is_empty() && !rules.nodes.tolerates.holds(subject)) || reservation.is_ruled_out() {
        return None;
    }
    if !fields.is_empty() {
        return Some(rejection::of_creation(reservation, Reason::AimsAtPool, &fields));
    }
    let is_bound_elsewhere = snapshot.nodes.named(node_name).is_some();
    (!is_bound_elsewhere).then(|| tolerant(reservation))
}

/// Many add-ons tolerate everything, and rejecting them breaks clusters.
fn tolerant<'p>(reservation: Reservation<'p, '_, '_>) -> Decision<'p> {
    let Reservation { snapshot, pool, rules, subject, budget } = reservation;
    let tolerates = format!("tolerates the taints of pool \"{}\"", pool.name);
    let warn = |reason, rest: &str| {
        Decision::new(pool, Action::Warn, reason, format!("this pod {tolerates} and may land on its nodes{rest}"))
    };

    let unsteerable = reservation.describe(&rules.nodes.tolerations, subject);
    // With the pool at zero, a pod that selects other nodes cannot be told from one that does not.
    let is_certain =
        || snapshot.rules.identity.is_daemon.holds(subject) || is_open(subject) || !reservation.unlabelled().is_empty();
    if !unsteerable.is_empty() && is_certain() {
        return rejection::of_creation(reservation, Reason::ToleratesPool, &unsteerable);
    }
    let Some(label) = reservation.label() else {
        return warn(Reason::ToleratesPool, "; give the pool a nodes.label to steer such pods away");
    };
    if excludes(subject, label) {
        let node = reservation.unlabelled().iter().find(|node| reservation.holds(node)).map_or("", |node| &node.name);
        return warn(Reason::UnlabelledNode, &format!(" that lack the label {label}, such as {node}; label them"));
    }
    let terms = alternatives(subject).count();
    if terms > MAX_PATCHED_TERMS || (terms > 1 && !budget.affords(terms * STEPS_A_STEERED_TERM)) {
        let terms = format!("spec.affinity.nodeAffinity has {terms} terms, too many to steer");
        return rejection::of_creation(
            reservation,
            Reason::Oversized,
            &["spec.tolerations tolerates its taints".into(), terms],
        );
    }
    let edit = Edit::Avoid(label.clone());
    let message = format!("{edit}, because the pod {tolerates}");
    Decision { edits: vec![edit], ..Decision::new(pool, Action::Steer, Reason::ToleratesPool, message) }
}

/// An exception turns a decision into a line in the log. `verb` is what it lets the pod do with the pool's nodes.
pub fn unless_excepted<'p, 'e>(
    mut decision: Decision<'p>,
    exceptions: impl Iterator<Item = &'e Exception>,
    verb: &str,
) -> Decision<'p> {
    let Some(exception) = exceptions.min_by_key(|each| each.has_expired) else { return decision };
    let (pool, reason) = (decision.pool, OneLine(&exception.reason));
    let Some(last_day) = exception.expires.filter(|_| exception.has_expired) else {
        let message = format!("an exception lets it {verb} the nodes of pool \"{}\": {reason}", pool.name);
        return Decision::new(pool, Action::Except, Reason::Exception, message);
    };
    if decision.action == Action::Reject {
        decision.message = format!("its exception \"{reason}\" expired after {last_day}, and {}", decision.message);
    }
    decision
}

/// At validation, a pod that still needs steering is admitted with a warning.
pub fn too_late_to_steer(decision: Decision<'_>) -> Decision<'_> {
    if decision.action != Action::Steer {
        return decision;
    }
    let message = format!(
        "this pod tolerates the taints of pool \"{}\" and was not steered away, so it may land on the pool's nodes",
        decision.pool.name
    );
    Decision::new(decision.pool, Action::Warn, Reason::ToleratesPool, message)
}

/// Only what an update adds counts, so that an old offender can always be labelled or deleted.
pub fn update<'p>(reservation: Reservation<'p, '_, '_>) -> Option<Decision<'p>> {
    let Reservation { rules, subject, .. } = reservation;
    let old = subject.before.as_ref().filter(|_| !rules.nodes.was_its_job.holds(subject))?;
    let node_name = &subject.pod.spec.node_name;
    let is_on_pool = reservation.holds_named(node_name);

    let aims = reservation.aims(subject);
    if !aims.is_empty() && reservation.aims(old).is_empty() && (is_on_pool || !reservation.is_ruled_out()) {
        return Some(rejection::of_update(reservation, Reason::AimsAtPool, &aims));
    }
    let added = reservation.describe(&rules.nodes.tolerations, subject);
    let could_get_there = || is_on_pool || (node_name.is_empty() && !reservation.is_ruled_out());
    (!added.is_empty() && could_get_there()).then(|| rejection::of_update(reservation, Reason::ToleratesPool, &added))
}
