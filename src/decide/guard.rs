//! Keeps a pod off the nodes of a pool that it may not use.

use super::constraints::Constraints;
use super::identity::Identity;
use super::reservation::Reservation;
use super::{Action, Asker, Decision, Edit, Reason, rejection};
use crate::pod::{POOL_LABEL, Pod, Spec};
use crate::text::Inert;

/// Steering patches every term, and a patch too large to send in time would let the pod through.
const MAX_STEERED_TERMS: usize = 256;

#[derive(Clone, Copy)]
pub struct Creation<'c> {
    pub asker: Asker<'c>,
    pub identity: &'c Identity<'c>,
    pub pod: Pod<'c>,
    pub constraints: &'c Constraints<'c>,
}

impl Creation<'_> {
    pub fn judge<'p>(self, reservation: Reservation<'p, '_>) -> Option<Decision<'p>> {
        let spec = self.pod.spec;
        let mut fields = reservation.aims(spec, self.constraints);
        if reservation.holds_named(&spec.node_name) {
            fields.insert(0, format!("spec.nodeName is its node {}", Inert(&spec.node_name)));
            return Some(rejection::of_creation(reservation.pool, Reason::NodeName, &fields, self));
        }
        let tolerates = reservation.taints().any(|taint| spec.tolerates(taint));
        // Ruling out is the costly question, so it is asked only of a pod that it could excuse.
        if (fields.is_empty() && !tolerates) || reservation.is_ruled_out_by(self.constraints) {
            return None;
        }
        if !fields.is_empty() {
            return Some(rejection::of_creation(reservation.pool, Reason::AimsAtPool, &fields, self));
        }
        let is_bound_elsewhere = reservation.gate.nodes.named(&spec.node_name).is_some();
        (!is_bound_elsewhere).then(|| self.tolerant(reservation))
    }

    /// Many add-ons tolerate everything, and rejecting them breaks clusters.
    fn tolerant<'p>(self, reservation: Reservation<'p, '_>) -> Decision<'p> {
        let pool = reservation.pool;
        let name = &pool.name;
        let tolerations = |keyed_only: bool| {
            reservation.tolerations(self.pod.spec, "tolerates", |each, taint| {
                each.tolerates(taint) && !(keyed_only && each.key.is_empty())
            })
        };
        // The DaemonSet controller pins a pod to every node that it tolerates, so steering cannot work.
        let unsteerable = match (self.identity.is_daemon, reservation.label()) {
            (true, _) => tolerations(false),
            // With the pool at zero, a pod that selects other nodes cannot be told from one that does not.
            (false, None) if self.constraints.is_open() || !reservation.unlabelled().is_empty() => tolerations(true),
            (false, _) => Vec::new(),
        };
        if !unsteerable.is_empty() {
            return rejection::of_creation(pool, Reason::ToleratesPool, &unsteerable, self);
        }
        let Some(label) = reservation.label() else {
            let message = format!(
                "this pod tolerates the taints of pool \"{name}\" and may land on its nodes; give the pool a nodes.label to steer such pods away"
            );
            return Decision::new(pool, Action::Warn, Reason::ToleratesPool, message);
        };
        if self.constraints.excludes(&label.key, &label.value) {
            let node =
                reservation.unlabelled().iter().find(|node| reservation.holds(node)).map_or("", |node| &node.name);
            let message = format!(
                "this pod tolerates the taints of pool \"{name}\" and may land on its nodes that lack the label {label}, such as {node}; label them"
            );
            return Decision::new(pool, Action::Warn, Reason::UnlabelledNode, message);
        }
        if self.constraints.ways().count() > MAX_STEERED_TERMS {
            let field = format!("spec.affinity.nodeAffinity has over {MAX_STEERED_TERMS} terms, too many to steer");
            return rejection::of_creation(pool, Reason::Oversized, &[tolerations(false), vec![field]].concat(), self);
        }
        let edit = Edit::Avoid(label);
        let message = format!("{edit}, because the pod tolerates the taints of pool \"{name}\"");
        Decision { edits: vec![edit], ..Decision::new(pool, Action::Steer, Reason::ToleratesPool, message) }
    }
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
pub fn update<'p>(reservation: Reservation<'p, '_>, old: Pod<'_>, new: &Spec<'_>) -> Option<Decision<'p>> {
    // A queue may narrow down where a job goes. Forging the label gains nothing that the tolerations had not given.
    let is_its_job = old.label(POOL_LABEL) == Some(&reservation.pool.name);
    let old = old.spec;
    if is_its_job && reservation.pool.taints.iter().all(|taint| old.tolerates(taint)) {
        return None;
    }
    let constraints = Constraints::of(new);
    let is_on_pool = reservation.holds_named(&new.node_name);
    let is_open = || is_on_pool || !reservation.is_ruled_out_by(&constraints);

    let aims = reservation.aims(new, &constraints);
    if !aims.is_empty() && reservation.aims(old, &Constraints::of(old)).is_empty() && is_open() {
        return Some(rejection::of_update(reservation.pool, Reason::AimsAtPool, &aims));
    }
    let untolerated: Vec<_> = reservation.taints().filter(|taint| !old.tolerates(taint)).collect();
    let added =
        reservation.tolerations(new, "tolerates", |each, taint| untolerated.contains(&taint) && each.tolerates(taint));
    let could_get_there = || is_on_pool || (new.node_name.is_empty() && is_open());
    (!added.is_empty() && could_get_there())
        .then(|| rejection::of_update(reservation.pool, Reason::ToleratesPool, &added))
}
