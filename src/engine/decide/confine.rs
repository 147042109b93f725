//! Keeps a job on its pools' nodes.

use std::cell::LazyCell;

use super::constraints::excludes;
use super::decision::Decision;
use super::engine::Engine;
use super::hosts::{self, Host};
use super::snapshot::Snapshot;
use super::{guard, rejection};
use crate::engine::pod::{CONFINED_LABEL, POOL_LABEL};
use crate::engine::policy::{Label, Pool};
use crate::engine::rules::{Action, Edit, Reason, Requester, Subject, entries_for};
use crate::engine::text::OneLine;

/// A new job gets one pool's label as a selector. The decision has no edits if the job has all that already.
pub fn creation<'p>(engine: &Engine<'p>, subject: &Subject<'_>) -> Option<Decision<'p>> {
    let snapshot = engine.snapshot;
    let chosen = LazyCell::new(|| hosts::choose(engine, subject));
    by_confining_pool(snapshot, subject, |pool| {
        let Some(host) = *chosen else { return Some(leaves(snapshot, pool, subject)) };
        let edits = edits_for(snapshot, host, subject);
        let message = Edit::list(&edits);
        Some(Decision { edits, ..Decision::new(pool, Action::Confine, Reason::Confined, message) })
    })
}

fn edits_for(snapshot: &Snapshot, host: Host<'_>, subject: &Subject<'_>) -> Vec<Edit> {
    let mut edits = vec![Edit::Label(Label::of(CONFINED_LABEL, &host.pool.name)), Edit::Select(host.label.clone())];
    edits.retain(|edit| !edit.is_in(subject.pod));
    // A job that asks for the nodes itself gains no right to them that it lacked.
    if !host.is_asked_for() {
        let lacking = host.pool.taints.iter().filter(|taint| !subject.pod.spec.tolerates(taint));
        let allowed = lacking.filter(|taint| snapshot.allow_lists.allows(subject.requester.namespace, taint));
        edits.extend(allowed.cloned().map(Edit::Tolerate));
    }
    edits
}

/// A new job in its final form. One that mutation never saw is admitted: that is failing open.
pub fn validation<'p>(engine: &Engine<'p>, subject: &Subject<'_>) -> Option<Decision<'p>> {
    let decision = creation(engine, subject)?;
    if decision.action != Action::Confine {
        return Some(decision);
    }
    let label = decision.edits.iter().find_map(Edit::selector).filter(|_| decision.is_applied())?;
    Some(if subject.pod.label(CONFINED_LABEL).is_some() {
        let fault = format!("another webhook removed its node selector {label}");
        rejection::of_confined(
            decision.pool,
            Reason::LeavesPool,
            &[label],
            &fault,
            "Have that webhook leave CI jobs alone",
        )
    } else {
        let message =
            format!("this job of pool \"{}\" was not confined, so it may run on other nodes", decision.pool.name);
        Decision::new(decision.pool, Action::Warn, Reason::Confined, message)
    })
}

/// Anyone may send an update, so the job is known by the stored pod.
pub fn update<'p>(snapshot: &'p Snapshot, subject: &Subject<'_>) -> Option<Decision<'p>> {
    let old = Subject::stored(subject.requester.namespace, subject.before.as_ref()?.pod);
    let label = confined_to(snapshot, &old)?;
    let is_inside = |pod: &Subject<'_>| pod.selected(&label.key) == Some(&label.value) && !excludes(pod, label);
    by_confining_pool(snapshot, &old, |pool| {
        let (fault, remedy) = ("this update takes it off them", "Leave its node selector and affinity as they are");
        let is_freed = is_inside(&old) && !is_inside(subject);
        is_freed.then(|| rejection::of_confined(pool, Reason::LeavesPool, &[label], fault, remedy))
    })
}

pub fn binding<'p>(snapshot: &'p Snapshot, stored: &Subject<'_>, node: &str) -> Option<Decision<'p>> {
    let label = confined_to(snapshot, stored)?;
    snapshot.nodes.named(node).filter(|node| !node.has(label))?;
    let fault = format!("target.name is {}, which lacks it", OneLine(node));
    let reject =
        |pool| rejection::of_confined(pool, Reason::Binding, &[label], &fault, "Bind it to one of those nodes");
    by_confining_pool(snapshot, stored, |pool| Some(reject(pool)))
}

/// The pool that confines a stored job which runs on none of its pools' nodes.
pub fn escaped<'p>(engine: &Engine<'p>, stored: &Subject<'_>) -> Option<&'p Pool> {
    let snapshot = engine.snapshot;
    let pod = stored.pod;
    let node = snapshot.nodes.named(&pod.spec.node_name)?;
    let decision = creation(engine, stored).filter(|decision| decision.action != Action::Except)?;
    // Its creator is not recorded, and another pool's runner may share the namespace.
    let its_pool = pod.label(POOL_LABEL).or_else(|| Some(&snapshot.rules.injector(stored)?.0.name));
    let is_its_job = pod.label(CONFINED_LABEL).is_some() || its_pool.is_none_or(|name| name == decision.pool.name);
    let hosts = hosts::all(snapshot, stored);
    let is_inside = node.has_label_of(decision.pool) || hosts.iter().any(|host| node.has(host.label));
    (is_its_job && !is_inside).then_some(decision.pool)
}

/// Asks `decide` of each pool that confines the job, and takes the answer of the strictest.
fn by_confining_pool<'p>(
    snapshot: &'p Snapshot,
    subject: &Subject<'_>,
    decide: impl Fn(&'p Pool) -> Option<Decision<'p>>,
) -> Option<Decision<'p>> {
    let rules = &snapshot.rules;
    let confining = rules.pools().filter(|(_, of_pool)| of_pool.confinement.covers.holds(subject));
    let decisions = confining.filter(|_| !rules.identity.is_exempt.holds(subject)).filter_map(|(pool, of_pool)| {
        let matching = of_pool.confinement.exceptions.iter().filter(|(_, matches)| matches.holds(subject));
        let exceptions = matching.map(|(index, _)| &rules.policy.exceptions[*index]);
        Some(guard::unless_excepted(decide(pool)?, exceptions, "leave"))
    });
    decisions.min_by_key(|decision| (decision.action == Action::Except, !decision.is_applied()))
}

fn confined_to<'p>(snapshot: &'p Snapshot, stored: &Subject<'_>) -> Option<&'p Label> {
    let name = stored.pod.label(CONFINED_LABEL)?;
    snapshot.rules.policy.pools.iter().find(|pool| pool.name == name)?.label.as_ref()
}

/// The rejection of a job that asks for other nodes, in words for its author.
fn leaves<'p>(snapshot: &'p Snapshot, pool: &'p Pool, subject: &Subject<'_>) -> Decision<'p> {
    let labels: Vec<&Label> = hosts::all(snapshot, subject).iter().map(|host| host.label).collect();
    if labels.is_empty() {
        return unmatched(pool, subject);
    }
    let spec = subject.pod.spec;
    let selected = labels
        .iter()
        .find_map(|label| Some((&label.key, subject.selected(&label.key).filter(|it| *it != label.value)?)));
    let fault = match selected {
        Some((key, value)) => format!("spec.nodeSelector asks for {key}={}", OneLine(value)),
        None if !spec.node_name.is_empty() => format!("spec.nodeName is {}", OneLine(&spec.node_name)),
        None => "spec.nodeSelector or spec.affinity allows only other nodes".to_owned(),
    };
    let remedy = "Remove the job's KUBERNETES_NODE_SELECTOR_* variable if it has one, or use a runner for those nodes";
    rejection::of_confined(pool, Reason::LeavesPool, &labels, &fault, remedy)
}

/// The rejection of a job that fits no entry of its runner, and so may use no pool's nodes.
fn unmatched<'p>(pool: &'p Pool, subject: &Subject<'_>) -> Decision<'p> {
    let Requester { user, namespace, .. } = subject.requester;
    let (fault, remedy) = match entries_for(pool, user, namespace).next() {
        Some(_) => (
            "it lacks the pod labels by which the pool knows its jobs".to_owned(),
            "Remove any KUBERNETES_POD_LABELS_* variable from the job",
        ),
        None => (
            format!("namespace {} is not among its runner's jobNamespaces", OneLine(namespace)),
            "Remove the job's KUBERNETES_NAMESPACE_OVERWRITE variable, have that namespace listed",
        ),
    };
    rejection::of_confined(pool, Reason::LeavesPool, &Vec::from_iter(&pool.label), &fault, remedy)
}
