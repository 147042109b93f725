//! Judges pods that already exist: for a binding, and for the scan. Their creators are not recorded.

use super::constraints::Constraints;
use super::facts::Gate;
use super::identity::{Identity, Role, SCHEDULER};
use super::reservation::Reservation;
use super::{Asker, Decision, rejection};
use crate::pod::{POOL_LABEL, Pod};
use crate::policy::{Effect, Pattern, Pool};

/// Something that got past the webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Lapse {
    /// On the node of a pool that it may not use.
    Stray,
    /// A job pod that was never injected.
    Uninjected,
}

const NOBODY: &Identity<'static> = &Identity { pools: Vec::new(), is_daemon: false, goes_anywhere: false };

/// Whether a binding is worth the API call that fetches its pod.
pub fn binding_needs_pod(gate: &Gate, asker: Asker<'_>, node: &str) -> bool {
    // The scheduler honours taints, and denying it only makes it retry for ever.
    asker.user != SCHEDULER
        && !asker.is_exempt(gate)
        && Reservation::against(gate, NOBODY).any(|reservation| reservation.holds_named(node))
}

pub fn binding<'p>(gate: &'p Gate, namespace: &str, pod: Pod<'_>, node_name: &str) -> Vec<Decision<'p>> {
    let Some(node) = gate.nodes.named(node_name) else { return Vec::new() };
    // Looks can be forged, but a forgery gets past creation only without the tolerations, or steered away.
    let mut reserving =
        node.taints.iter().filter(|taint| gate.policy.pools.iter().any(|pool| pool.taints.contains(taint)));
    let was_let_in = reserving.all(|taint| taint.effect == Effect::PreferNoSchedule || pod.spec.tolerates(taint))
        && Constraints::of(pod.spec).ways().any(|way| way.matches(node));
    let looks = Identity::of_stored(&gate.policy, namespace, pod);
    let reservations = Reservation::against(gate, if was_let_in { &looks } else { NOBODY });
    reservations.filter(|each| each.holds(node)).map(|each| rejection::of_binding(each.pool, node_name)).collect()
}

pub fn lapses<'p>(gate: &'p Gate, namespace: &str, pod: Pod<'_>) -> Vec<(Lapse, &'p Pool)> {
    let identity = Identity::of_stored(&gate.policy, namespace, pod);
    let is_exempt = Pattern::any_matches(&gate.policy.exempt.namespaces, namespace);
    let stray = Reservation::against(gate, &identity).find(|each| !is_exempt && each.holds_named(&pod.spec.node_name));
    let uninjected = identity.injector(pod).filter(|(_, role)| *role != Role::Pause && pod.label(POOL_LABEL).is_none());
    let stray = stray.map(|reservation| (Lapse::Stray, reservation.pool));
    stray.into_iter().chain(uninjected.map(|(pool, _)| (Lapse::Uninjected, pool))).collect()
}

impl Lapse {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stray => "stray",
            Self::Uninjected => "uninjected",
        }
    }
}
