//! Chooses the pool on whose nodes a confined job will run.

use std::sync::Arc;

use super::constraints::{Alternative, alternatives, conflicts_with, is_open};
use super::engine::Engine;
use super::facts::Node;
use super::scheduling::{NODE_GROUP_LABELS, can_run_helper, untolerated};
use super::snapshot::Snapshot;
use crate::engine::pod::gitlab;
use crate::engine::policy::{ARCH_LABEL, Label, Placement, Pool, Taint};
use crate::engine::rules::Subject;

/// A pool that may take the job.
#[derive(Clone, Copy)]
pub struct Host<'p> {
    pub pool: &'p Pool,
    pub label: &'p Label,
    /// The lowest goes first.
    rank: usize,
    nodes: &'p [Arc<Node>],
}

struct Job<'a, 'r> {
    engine: &'a Engine<'a>,
    subject: &'a Subject<'r>,
    /// The pool that will inject it, whichever confines it.
    injector: Option<&'a Pool>,
}

impl Host<'_> {
    /// The job's own placement names the pool's label.
    pub fn is_asked_for(self) -> bool {
        self.rank == 0
    }

    fn is_at_zero(self) -> bool {
        self.nodes.is_empty()
    }

    /// Where something else makes the nodes, a group of them may be scaled to zero.
    fn may_gain_other_nodes(self) -> bool {
        self.is_at_zero() || self.nodes.iter().any(|node| node.is_in_a_group())
    }
}

pub fn all<'p>(snapshot: &'p Snapshot, subject: &Subject<'_>) -> Vec<Host<'p>> {
    let mut hosts = Vec::new();
    for (pool, rules) in snapshot.rules.pools() {
        if let Some(label) = pool.label.as_ref().filter(|_| rules.confinement.may_host.holds(subject)) {
            let rank = rules.confinement.preferences.iter().take_while(|reason| !reason.holds(subject)).count();
            hosts.push(Host { pool, label, rank, nodes: &snapshot.pool_nodes[pool.index].labelled });
        }
    }
    hosts
}

/// `None` if the job surely has no place in any of its pools.
pub fn choose<'p>(engine: &Engine<'p>, subject: &Subject<'_>) -> Option<Host<'p>> {
    let snapshot = engine.snapshot;
    let mut hosts = all(snapshot, subject);
    hosts.retain(|host| !conflicts_with(subject, host.label, &snapshot.nodes));
    hosts.sort_by_key(|host| host.rank);
    let first = *hosts.first()?;
    if (hosts.len() == 1 && is_open(subject)) || !subject.pod.spec.node_name.is_empty() {
        return Some(first);
    }
    let job = Job { engine, subject, injector: snapshot.rules.injector(subject).map(|(pool, _)| pool) };
    let has_choice = hosts.len() > 1 && !first.is_asked_for();
    let chosen = if has_choice { job.best_of(&hosts) } else { None };
    let is_hopeless = chosen.is_none() && job.wants_only_other_nodes(&hosts);
    if engine.budget.has_run_out() { Some(first) } else { (!is_hopeless).then(|| chosen.unwrap_or(first)) }
}

impl Job<'_, '_> {
    /// `hosts` are in order of rank.
    fn best_of<'p>(&self, hosts: &[Host<'p>]) -> Option<Host<'p>> {
        let first = hosts[0];
        let is_sent_there = first.pool.placement == Placement::Manual && first.is_at_zero();
        if is_sent_there || self.has_node_in(first, &first.pool.taints) {
            return Some(first);
        }
        let find = |test: &dyn Fn(Host<'p>) -> bool| hosts.iter().copied().find(|host| test(*host));
        // Confinement must not take away a node that the job would have had without it.
        find(&|host| self.has_node_in(host, &[]))
            .or_else(|| (first.is_at_zero() && !self.is_particular()).then_some(first))
            .or_else(|| find(&|host| self.matches_some(host.nodes, |node| self.suits(node))))
            .or_else(|| find(&Host::is_at_zero))
    }

    /// `granted` are taints that it will tolerate besides its own and its injector's.
    fn has_node_in(&self, host: Host<'_>, granted: &[Taint]) -> bool {
        let will_tolerate = |taint: &Taint| {
            let mut injected = self.injector.iter().flat_map(|pool| pool.tolerations());
            granted.iter().any(|each| each.covers(taint)) || injected.any(|each| each.covers(taint))
        };
        self.matches_some(host.nodes, |node| {
            self.suits(node) && untolerated(self.subject.pod.spec, node).all(will_tolerate)
        })
    }

    /// The node can run the job's helper, and has what injection will ask for.
    fn suits(&self, node: &Node) -> bool {
        let pod = self.subject.pod;
        let jobs = self.injector.map(|pool| &pool.jobs);
        let mut selector = jobs.iter().flat_map(|jobs| &jobs.node_selector);
        let takes_policys_arch = gitlab::helper_arch(pod).is_none() && is_open(self.subject);
        let arch = jobs.and_then(|jobs| jobs.arch).filter(|_| takes_policys_arch);
        can_run_helper(pod, node)
            && arch.is_none_or(|arch| node.label(ARCH_LABEL) == Some(arch))
            && selector.all(|label| node.has(label) || self.subject.selected(&label.key).is_some())
    }

    fn matches_some(&self, nodes: &[Arc<Node>], test: impl Fn(&Node) -> bool) -> bool {
        self.some_way(nodes.iter(), |way, node| way.matches(node) && test(node))
    }

    fn some_way<'n>(
        &self,
        nodes: impl Iterator<Item = &'n Arc<Node>> + Clone,
        test: impl Fn(Alternative<'_, '_>, &Node) -> bool,
    ) -> bool {
        alternatives(self.subject).any(|way| {
            let steps = way.steps() + self.subject.pod.spec.tolerations.len();
            nodes.clone().take_while(|_| self.engine.budget.affords(steps)).any(|node| test(way, node))
        })
    }

    /// It asks for more than a platform, a size or a zone.
    fn is_particular(&self) -> bool {
        alternatives(self.subject).any(|way| way.keys().any(|key| !varies_within_a_pool(key)))
    }

    fn wants_only_other_nodes(&self, hosts: &[Host<'_>]) -> bool {
        let names_a_group = NODE_GROUP_LABELS.iter().any(|key| self.subject.selected(key).is_some());
        let may_get_a_node = |host: &Host<'_>| {
            self.some_way(host.nodes.iter(), |way, node| way.matches_apart_from(varies_within_a_pool, node))
                || (host.may_gain_other_nodes() && !names_a_group)
        };
        !hosts.iter().any(may_get_a_node)
            && self.some_way(self.engine.snapshot.nodes.iter(), |way, node| way.matches(node))
    }
}

/// An autoscaler can add a node that differs from a pool's others in these.
fn varies_within_a_pool(key: &str) -> bool {
    let prefixes = [
        "kubernetes.io/arch",
        "kubernetes.io/os",
        "beta.kubernetes.io/",
        "node.kubernetes.io/",
        "topology.kubernetes.io/",
    ];
    prefixes.iter().any(|prefix| key.starts_with(prefix))
}
