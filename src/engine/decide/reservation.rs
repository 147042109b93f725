//! One pool's nodes, as seen by a pod that may not use them.

use std::sync::Arc;

use super::budget::StepBudget;
use super::constraints::{Alternative, alternatives};
use super::decision::Decision;
use super::engine::Engine;
use super::facts::Node;
use super::guard;
use super::snapshot::Snapshot;
use crate::engine::pod::HOSTNAME_LABEL;
use crate::engine::policy::{Label, Pool};
use crate::engine::rules::{PoolRules, RejectionRule, Subject};
use crate::engine::text::OneLine;

const MAX_TOLERATIONS_NAMED: usize = 20;

#[derive(Clone, Copy)]
pub struct Reservation<'p, 's, 'r> {
    pub snapshot: &'p Snapshot,
    pub pool: &'p Pool,
    pub rules: &'p PoolRules,
    pub subject: &'s Subject<'r>,
    pub budget: &'s StepBudget,
}

impl<'p, 's, 'r> Reservation<'p, 's, 'r> {
    /// Every pool that may hold nodes back from this pod.
    pub fn against(engine: &'s Engine<'p>, subject: &'s Subject<'r>) -> impl Iterator<Item = Self> {
        let (snapshot, budget) = (engine.snapshot, &engine.budget);
        let goes_anywhere = snapshot.rules.identity.goes_anywhere.holds(subject);
        let pools = snapshot.rules.pools().filter(move |(pool, _)| !goes_anywhere && pool.has_nodes());
        // A pool holds nothing back from its own pods.
        let pools = pools.filter(move |(_, rules)| !rules.roles.member.holds(subject));
        pools.map(move |(pool, rules)| Self { snapshot, pool, rules, subject, budget })
    }

    pub fn unless_excepted(self, decision: Decision<'p>) -> Decision<'p> {
        guard::unless_excepted(decision, self.snapshot.rules.exceptions(self.pool, self.subject), "use")
    }

    pub fn label(self) -> Option<&'p Label> {
        self.pool.label.as_ref().filter(|_| self.rules.nodes.held_label.holds(self.subject))
    }

    pub fn holds(self, node: &Node) -> bool {
        let mut taints = self.pool.taints.iter().zip(&self.rules.nodes.held_taints);
        let mut pools = self.snapshot.rules.pools();
        taints.any(|(taint, held)| node.taints.contains(taint) && held.holds(self.subject))
            || (node.has_label_of(self.pool)
                && self.label().is_some()
                && !pools.any(|(own, rules)| node.has_taint_of(own) && rules.roles.member.holds(self.subject)))
    }

    pub fn holds_named(self, name: &str) -> bool {
        !name.is_empty() && self.snapshot.nodes.named(name).is_some_and(|node| self.holds(node))
    }

    /// The nodes that avoiding the label does not keep a pod off, and possibly some of its own pool's.
    pub fn unlabelled(self) -> &'p [Arc<Node>] {
        let nodes = &self.snapshot.pool_nodes[self.pool.index];
        if self.label().is_some() { &nodes.only_tainted } else { &nodes.tainted }
    }

    /// Whether the pod can reach none of the nodes, present or yet to come.
    pub fn is_ruled_out(self) -> bool {
        // The backstop lets such pods go, so asking this first keeps it from rejecting more than we do.
        if !self.rules.nodes.may_be_ruled_out.holds(self.subject) {
            return false;
        }
        alternatives(self.subject).all(|each| {
            let steps = each.steps();
            let is_kept_off = |nodes: &[Arc<Node>]| {
                nodes.iter().all(|node| self.budget.affords(steps) && !(self.holds(node) && each.matches(node)))
            };
            let future_nodes_excluded = || match self.label() {
                Some(label) => each.excludes(label),
                // Today's nodes are the only sample of tomorrow's, and a pool at zero offers none.
                None => self.unlabelled().iter().take_while(|_| self.budget.affords(1)).any(|node| self.holds(node)),
            };
            each.is_pinned_to(&self.snapshot.nodes, |node| self.budget.affords(2) && !self.holds(node))
                || (future_nodes_excluded() && is_kept_off(self.unlabelled()))
        })
    }

    /// Describes each field by which `pod` aims at the pool. It is the subject, or the subject before its update.
    pub fn aims(self, pod: &Subject<'_>) -> Vec<String> {
        let mut fields = self.describe(&self.rules.nodes.aims, pod);
        let nodes = &self.snapshot.nodes;
        let host =
            pod.selected(HOSTNAME_LABEL).filter(|host| nodes.with_hostname(host).is_some_and(|node| self.holds(node)));
        fields.extend(host.map(|host| format!("spec.nodeSelector asks for its node {}", OneLine(host))));
        // Only a pod with thousands of node names can run out here, and it must not get in that each.
        let is_pinned = |each: Alternative<'_, '_>| {
            each.term_is_pinned_to(nodes, |node| !self.budget.affords(2) || self.holds(node))
        };
        if alternatives(pod).any(is_pinned)
            && alternatives(pod)
                .all(|each| is_pinned(each) || self.label().is_some_and(|label| each.term_asks_for(label)))
        {
            fields.push("spec.affinity.nodeAffinity requires its nodes".to_owned());
        }
        fields
    }

    /// Describes those of the rules that `pod` breaks, with the place of each toleration.
    pub fn describe(self, rejection_rules: &[RejectionRule], pod: &Subject<'_>) -> Vec<String> {
        let committed = rejection_rules.iter().filter(|rule| rule.says.holds(pod) && rule.counts.holds(self.subject));
        let (by_toleration, others): (Vec<&RejectionRule>, Vec<&RejectionRule>) =
            committed.partition(|each| each.field == "spec.tolerations");
        let places = 0..if by_toleration.is_empty() { 0 } else { pod.pod.spec.tolerations.len() };
        let tolerations = places.filter_map(|index| {
            let RejectionRule { field, verb, object, .. } =
                by_toleration.iter().find(|each| each.says.holds_for_toleration(pod, index))?;
            Some(format!("{field}[{index}] {verb} {object}"))
        });
        let others = others.iter().map(|RejectionRule { field, verb, object, .. }| format!("{field} {verb} {object}"));
        tolerations.take(MAX_TOLERATIONS_NAMED).chain(others).collect()
    }
}
