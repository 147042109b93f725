//! The scheduler's tests of a pod's placement against one node.

use super::facts::{Node, Nodes};
use crate::engine::pod::{Pod, Requirement, Spec, Term, gitlab};
use crate::engine::policy::{ARCH_LABEL, Effect, OS_LABEL, Taint};

/// Labels that name a group of nodes that something else makes, and that its future nodes will have too.
pub const NODE_GROUP_LABELS: [&str; 6] = [
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "karpenter.sh/nodepool",
    "karpenter.sh/provisioner-name",
    "kops.k8s.io/instancegroup",
];

/// The nodes that its selector, affinity and tolerations allow, whatever their size.
pub fn allowed_nodes<'n>(spec: &Spec<'_>, nodes: &'n Nodes) -> Vec<&'n Node> {
    let is_allowed = |node: &&Node| {
        let meets = |term: &Term<'_>| !term.is_empty() && first_unmet(term, node).is_none();
        unmet_selector(spec.node_selector.iter(), node).next().is_none()
            && spec.required_terms().is_none_or(|terms| terms.iter().any(meets))
            && untolerated(spec, node).next().is_none()
    };
    nodes.iter().map(|node| &**node).filter(is_allowed).collect()
}

/// True where the helper's image does not name its architecture, or the node its own.
pub fn can_run_helper(pod: Pod<'_>, node: &Node) -> bool {
    let Some(helper) = gitlab::helper_arch(pod) else { return true };
    node.label(ARCH_LABEL).is_none_or(|arch| gitlab::hosts_of(&helper).contains(&arch))
        && node.label(OS_LABEL).is_none_or(|os| os == gitlab::helper_os(pod))
}

pub(super) fn unmet_selector<'s>(
    selector: impl Iterator<Item = (&'s str, &'s str)>,
    node: &Node,
) -> impl Iterator<Item = (&'s str, &'s str)> {
    selector.filter(|(key, value)| node.label(key) != Some(value))
}

pub fn first_unmet<'t, 'r>(term: &'t Term<'r>, node: &Node) -> Option<&'t Requirement<'r>> {
    let by_label = term.match_expressions.iter().find(|each| !each.accepts(node.label(&each.key)));
    by_label.or_else(|| term.match_fields.iter().find(|each| !each.accepts(Some(&node.name))))
}

pub fn untolerated<'n>(spec: &Spec<'_>, node: &'n Node) -> impl Iterator<Item = &'n Taint> {
    node.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule && !spec.tolerates(taint))
}
