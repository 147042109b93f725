//! One pool's nodes, as seen by a pod that may not use them.

use std::sync::Arc;

use super::constraints::Constraints;
use super::facts::{Gate, HOSTNAME_LABEL, Node};
use super::identity::{Identity, Role};
use crate::pod::{Spec, Toleration};
use crate::policy::{Label, Pool, Taint};
use crate::text::Inert;

/// Pools may share taints or a label. What a pod's own pool reserves is never held against it.
#[derive(Clone, Copy)]
pub struct Reservation<'p, 'i> {
    pub gate: &'p Gate,
    pub pool: &'p Pool,
    own: &'i [(&'p Pool, Role)],
}

impl<'p, 'i> Reservation<'p, 'i> {
    /// Every pool that holds nodes back from this pod.
    pub fn against(gate: &'p Gate, identity: &'i Identity<'p>) -> impl Iterator<Item = Self> {
        let pools = if identity.goes_anywhere { &[] } else { &gate.policy.pools[..] };
        let all = pools.iter().map(move |pool| Self { gate, pool, own: &identity.pools });
        all.filter(|each| each.taints().next().is_some() || each.label().is_some())
    }

    /// Those that the pod's placement could have to do with. Most pools fail this quick test.
    pub fn concerning(
        gate: &'p Gate,
        identity: &'i Identity<'p>,
        spec: &Spec<'_>,
        constraints: &Constraints<'_>,
    ) -> impl Iterator<Item = Self> {
        let may_name_nodes =
            !spec.node_name.is_empty() || spec.required_terms().is_some() || constraints.mentions(HOSTNAME_LABEL);
        Self::against(gate, identity).filter(move |Self { pool, .. }| {
            let concerns = |taint| spec.tolerations.iter().any(|each| each.names(taint) || each.tolerates(taint));
            may_name_nodes
                || pool.taints.iter().any(concerns)
                || pool.label.as_ref().is_some_and(|label| constraints.selects(&label.key, &label.value))
        })
    }

    pub fn taints(self) -> impl Iterator<Item = &'p Taint> {
        self.pool.taints.iter().filter(move |taint| !self.own.iter().any(|(own, _)| own.reserves_taint(taint)))
    }

    pub fn label(self) -> Option<&'p Label> {
        self.pool.label.as_ref().filter(|label| !self.own.iter().any(|(own, _)| own.label.as_ref() == Some(label)))
    }

    pub fn holds(self, node: &Node) -> bool {
        let is_also_own = || self.own.iter().any(|(own, _)| node.has_taint_of(own));
        self.taints().any(|taint| node.taints.contains(taint))
            || self.label().is_some_and(|label| node.has(label) && !is_also_own())
    }

    pub fn holds_named(self, name: &str) -> bool {
        !name.is_empty() && self.gate.nodes.named(name).is_some_and(|node| self.holds(node))
    }

    /// The nodes that avoiding the label does not keep a pod off, and possibly some of its own pool's.
    pub fn unlabelled(self) -> &'p [Arc<Node>] {
        let tainted = self.gate.tainted(self.pool.index);
        if self.label().is_some() { &tainted.unlabelled } else { &tainted.all }
    }

    /// Whether the pod can reach none of the nodes, present or yet to come.
    pub fn is_ruled_out_by(self, constraints: &Constraints<'_>) -> bool {
        let unlabelled = || self.unlabelled().iter().filter(|node| self.holds(node));
        let affordable = constraints.is_affordable(self.unlabelled());
        constraints.ways().all(|way| {
            let future_nodes_excluded = match self.label() {
                Some(label) => way.excludes(&label.key, &label.value),
                // Today's nodes are the only sample of tomorrow's, and a pool at zero offers none.
                None => unlabelled().next().is_some(),
            };
            way.is_pinned_to(&self.gate.nodes, |node| !self.holds(node))
                || (future_nodes_excluded && unlabelled().all(|node| affordable && !way.matches(node)))
        })
    }

    /// Describes each field by which the pod aims at the pool.
    pub fn aims(self, spec: &Spec<'_>, constraints: &Constraints<'_>) -> Vec<String> {
        let mut fields = self.tolerations(spec, "names", |toleration, taint| toleration.names(taint));
        if let Some(label) = self.label()
            && constraints.selects(&label.key, &label.value)
        {
            fields.push(format!("spec.nodeSelector asks for its label {label}"));
        }
        if let Some(hostname) = constraints.selected(HOSTNAME_LABEL)
            && self.gate.nodes.with_hostname(hostname).is_some_and(|node| self.holds(node))
        {
            fields.push(format!("spec.nodeSelector asks for its node {}", Inert(hostname)));
        }
        let mut ways = constraints.ways().peekable();
        if ways.peek().is_some()
            && ways.all(|way| {
                self.label().is_some_and(|label| way.term_asks_for(label))
                    || way.term_is_pinned_to(&self.gate.nodes, |node| self.holds(node))
            })
        {
            fields.push("spec.affinity.nodeAffinity requires its nodes".to_owned());
        }
        fields
    }

    /// Describes each toleration that passes `test` for one of the taints.
    pub fn tolerations(
        self,
        spec: &Spec<'_>,
        verb: &str,
        test: impl Fn(&Toleration<'_>, &Taint) -> bool,
    ) -> Vec<String> {
        let described = spec.tolerations.iter().enumerate().filter_map(|(index, toleration)| {
            let taint = self.taints().find(|taint| test(toleration, taint))?;
            Some(format!("spec.tolerations[{index}] {verb} its taint {taint}"))
        });
        described.take(MAX_TOLERATIONS_NAMED).collect()
    }
}

const MAX_TOLERATIONS_NAMED: usize = 20;
