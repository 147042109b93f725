//! Keeps a job on its pools' nodes.

use super::constraints::{conflicts_with, excludes};
use super::decision::Decision;
use super::snapshot::Snapshot;
use super::{guard, rejection};
use crate::pod::{CONFINED_LABEL, POOL_LABEL};
use crate::policy::{Label, Pool};
use crate::rules::{Action, Edit, PoolRules, Reason, Subject};
use crate::text::OneLine;

/// A new job gets one pool's label as a selector. The decision has no edits if the job has all that already.
pub fn creation<'p>(snapshot: &'p Snapshot, subject: &Subject<'_>) -> Option<Decision<'p>> {
    by_confining_pool(snapshot, subject, |pool| {
        let open = hosts(snapshot, subject).filter(|(.., label)| !conflicts_with(subject, label, &snapshot.nodes));
        let rank = |rules: &PoolRules| rules.confinement.preferences.iter().take_while(|it| !it.holds(subject)).count();
        let Some((host, rules, label)) = open.min_by_key(|(_, rules, _)| rank(rules)) else {
            return Some(leaves(snapshot, pool, subject));
        };
        // A job that asks for the nodes itself gains no right to them that it lacked.
        let taints = host.taints.iter().filter(|taint| {
            rank(rules) > 0
                && !subject.pod.spec.tolerates(taint)
                && snapshot.allow_lists.allows(subject.requester.namespace, taint)
        });
        let edits = [Edit::Label(Label::of(CONFINED_LABEL, &host.name)), Edit::Select(label.clone())].into_iter();
        let edits = edits.filter(|edit| !edit.is_in(subject.pod)).chain(taints.cloned().map(Edit::Tolerate));
        let edits: Vec<Edit> = edits.collect();
        let message = Edit::list(&edits);
        Some(Decision { edits, ..Decision::new(pool, Action::Confine, Reason::Confined, message) })
    })
}

/// A new job in its final form. One that mutation never saw is admitted: that is failing open.
pub fn validation<'p>(snapshot: &'p Snapshot, subject: &Subject<'_>) -> Option<Decision<'p>> {
    let decision = creation(snapshot, subject)?;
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
pub fn escaped<'p>(snapshot: &'p Snapshot, stored: &Subject<'_>) -> Option<&'p Pool> {
    let (pod, node) = (stored.pod, snapshot.nodes.named(&stored.pod.spec.node_name)?);
    let decision = creation(snapshot, stored).filter(|decision| decision.action != Action::Except)?;
    // Its creator is not recorded, and another pool's runner may share the namespace.
    let its_pool = pod.label(POOL_LABEL).or_else(|| Some(&snapshot.rules.injector(stored)?.0.name));
    let is_its_job = pod.label(CONFINED_LABEL).is_some() || its_pool == Some(&decision.pool.name);
    (is_its_job && !hosts(snapshot, stored).any(|(.., label)| node.has(label))).then_some(decision.pool)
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

/// The pools on whose nodes the job may run.
fn hosts<'p>(
    snapshot: &'p Snapshot,
    subject: &Subject<'_>,
) -> impl Iterator<Item = (&'p Pool, &'p PoolRules, &'p Label)> {
    let pools = snapshot.rules.pools().filter(|(_, rules)| rules.confinement.may_host.holds(subject));
    pools.filter_map(|(pool, rules)| Some((pool, rules, pool.label.as_ref()?)))
}

fn confined_to<'p>(snapshot: &'p Snapshot, stored: &Subject<'_>) -> Option<&'p Label> {
    let name = stored.pod.label(CONFINED_LABEL)?;
    snapshot.rules.policy.pools.iter().find(|pool| pool.name == name)?.label.as_ref()
}

/// The rejection of a job that asks for other nodes, in words for its author.
fn leaves<'p>(snapshot: &'p Snapshot, pool: &'p Pool, subject: &Subject<'_>) -> Decision<'p> {
    let labels: Vec<&Label> = hosts(snapshot, subject).map(|(.., label)| label).collect();
    let spec = subject.pod.spec;
    let selected = labels
        .iter()
        .find_map(|label| Some((&label.key, subject.selected(&label.key).filter(|it| *it != label.value)?)));
    let fault = match selected {
        _ if labels.is_empty() => {
            let (fault, remedy) = (
                "it lacks the pod labels by which the pool knows its jobs",
                "Remove any KUBERNETES_POD_LABELS_* variable from the job",
            );
            return rejection::of_confined(pool, Reason::LeavesPool, &Vec::from_iter(&pool.label), fault, remedy);
        }
        Some((key, value)) => format!("spec.nodeSelector asks for {key}={}", OneLine(value)),
        None if !spec.node_name.is_empty() => format!("spec.nodeName is {}", OneLine(&spec.node_name)),
        None => "spec.nodeSelector or spec.affinity allows only other nodes".to_owned(),
    };
    let remedy = "Remove the job's KUBERNETES_NODE_SELECTOR_* variable if it has one, or use a runner for those nodes";
    rejection::of_confined(pool, Reason::LeavesPool, &labels, &fault, remedy)
}
