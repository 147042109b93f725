//! Judges pods that already exist: for a binding, and for the scan. Their creators are not recorded.

use super::constraints::alternatives;
use super::decision::Decision;
use super::engine::Engine;
use super::reservation::Reservation;
use super::snapshot::Snapshot;
use super::{confine, inject, rejection};
use crate::engine::pod::{Object, POOL_LABEL, Pod, Text, native_record};
use crate::engine::policy::{Effect, Pool};
use crate::engine::rules::users::SCHEDULER;
use crate::engine::rules::{Action, Edit, Requester, Subject};

/// Something that got past the webhook.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::AsRefStr, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Violation {
    /// The pod is on a node of a pool that it may not use.
    Stray,
    /// A job pod that was never injected, or only in part.
    Uninjected,
    /// A job that its pool confines, on a node outside its pools.
    Unconfined,
}

/// Whether a binding is worth the API call that fetches its pod.
pub fn binding_needs_pod(snapshot: &Snapshot, requester: Requester<'_>, node: &str) -> bool {
    let (Some(node), spec) = (snapshot.nodes.named(node), Default::default()) else { return false };
    // The scheduler honours taints, and denying it only makes it retry for ever.
    requester.user != SCHEDULER
        && !snapshot.rules.identity.is_exempt.holds(&Subject::new(requester, Pod { metadata: None, spec: &spec }))
        && snapshot
            .rules
            .pools()
            .any(|(pool, _)| node.is_in(pool) || (pool.confines() && pool.runs_jobs_in(requester.namespace)))
}

pub fn binding<'p>(snapshot: &'p Snapshot, namespace: &str, pod: Pod<'_>, node_name: &str) -> Vec<Decision<'p>> {
    let Some(node) = snapshot.nodes.named(node_name) else { return Vec::new() };
    let (looks, stranger) =
        (Subject::stored(namespace, pod), Subject::new(Requester { namespace, ..Requester::default() }, pod));
    // Looks can be forged, but a forgery gets past creation only without the tolerations, or steered away.
    let mut reserving =
        node.taints.iter().filter(|taint| snapshot.rules.pools().any(|(pool, _)| pool.taints.contains(taint)));
    let was_let_in = reserving.all(|taint| taint.effect == Effect::PreferNoSchedule || pod.spec.tolerates(taint))
        && alternatives(&looks).any(|each| each.matches(node));
    let engine = Engine::new(snapshot);
    let reservations = Reservation::against(&engine, if was_let_in { &looks } else { &stranger });
    let guarded = reservations
        .filter(|each| each.holds(node))
        .map(|each| each.unless_excepted(rejection::of_binding(each, node_name)));
    let decisions = confine::binding(snapshot, &looks, node_name).into_iter().chain(guarded);
    decisions.filter(|decision| decision.action == Action::Reject).collect()
}

pub fn violations<'p>(snapshot: &'p Snapshot, namespace: &str, pod: Pod<'_>) -> Vec<(Violation, &'p Pool)> {
    let (rules, subject) = (&snapshot.rules, Subject::stored(namespace, pod));
    let engine = Engine::new(snapshot);
    let is_exempt = rules.identity.is_exempt_namespace.holds(&subject);
    let stray = Reservation::against(&engine, &subject)
        .find(|each| !is_exempt && each.holds_named(&pod.spec.node_name) && !each.rules.is_excepted.holds(&subject));
    let uninjected =
        rules.injector(&subject).filter(|(_, pool)| pool.roles.job.holds(&subject) && pod.label(POOL_LABEL).is_none());
    let stray = stray.map(|reservation| (Violation::Stray, reservation.pool));
    let uninjected = uninjected.map(|(pool, _)| pool).or_else(|| unfinished(snapshot, namespace, pod));
    let unconfined = confine::escaped(&engine, &subject).map(|pool| (Violation::Unconfined, pool));
    stray.into_iter().chain(uninjected.map(|pool| (Violation::Uninjected, pool))).chain(unconfined).collect()
}

/// The pool of a job that only the API server has injected, if the webhook would have added to its placement.
fn unfinished<'p>(snapshot: &'p Snapshot, namespace: &str, pod: Pod<'_>) -> Option<&'p Pool> {
    pod.annotation(native_record::ANNOTATION)?;
    let (pool, rules) = snapshot.rules.pools().find(|(pool, _)| pod.label(POOL_LABEL) == Some(&pool.name))?;
    let stored = Object { metadata: pod.metadata.cloned(), spec: Some(pod.spec.clone()), ..Object::default() };
    let mut sent = native_record::undo(&stored)?;
    sent.spec.as_mut()?.node_name = Text::default();
    let subject = Subject::stored(namespace, sent.pod()?);
    let is_job = rules.roles.job.holds(&subject);
    let edits = inject::decide(&Engine::new(snapshot), (pool, rules), &subject, None)?.edits;
    let places = |edit: &&Edit| matches!(edit, Edit::Tolerate(_) | Edit::Select(_) | Edit::Require(..));
    (is_job && edits.iter().filter(places).any(|edit| !edit.is_in(pod))).then_some(pool)
}
