//! Whether a pod fits a node, and which part of its placement rules out which nodes.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::facts::{Node, Nodes};
use crate::engine::pod::{Pod, Requirement, Spec, Term, gitlab};
use crate::engine::policy::{ARCH_LABEL, Effect, Label, OS_LABEL, Taint};
use crate::engine::text::{OneLine, count, some_of};

/// Labels that name a group of nodes that something else makes, and that its future nodes will have too.
pub const NODE_GROUP_LABELS: [&str; 6] = [
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "karpenter.sh/nodepool",
    "karpenter.sh/provisioner-name",
    "kops.k8s.io/instancegroup",
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Obstacle {
    #[display("node selector {}", OneLine(&_0.to_string()))]
    Selector(Label),
    /// The first requirement of each term that the node fails.
    #[display("required affinity {}", OneLine(&_0.iter().map(|(_, words)| words).join(" or ")))]
    Affinity(Vec<(String, String)>),
    #[display("the untolerated taint {_0}")]
    Taint(Taint),
}

pub struct Fit<'n> {
    pub open: Vec<&'n Node>,
    /// A node is listed under each of its obstacles.
    pub ruled_out: BTreeMap<Obstacle, Vec<&'n str>>,
}

pub fn fit<'n>(spec: &Spec<'_>, nodes: &'n Nodes) -> Fit<'n> {
    let mut fit = Fit { open: Vec::new(), ruled_out: BTreeMap::new() };
    for node in nodes.iter() {
        let by_selector = unmet_selector(spec.node_selector.iter(), node).map(|(key, value)| Label::of(key, value));
        let by_affinity =
            spec.required_terms().and_then(|terms| terms.iter().map(|term| fault_of(term, node)).collect());
        let mut obstacles: Vec<Obstacle> = by_selector.map(Obstacle::Selector).collect();
        obstacles.extend(by_affinity.map(Obstacle::Affinity));
        obstacles.extend(untolerated(spec, node).cloned().map(Obstacle::Taint));
        if obstacles.is_empty() {
            fit.open.push(node);
        }
        obstacles.into_iter().for_each(|obstacle| fit.ruled_out.entry(obstacle).or_default().push(&node.name));
    }
    fit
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

pub(super) fn first_unmet<'t, 'r>(term: &'t Term<'r>, node: &Node) -> Option<&'t Requirement<'r>> {
    let by_label = term.match_expressions.iter().find(|each| !each.accepts(node.label(&each.key)));
    by_label.or_else(|| term.match_fields.iter().find(|each| !each.accepts(Some(&node.name))))
}

pub(super) fn untolerated<'n>(spec: &Spec<'_>, node: &'n Node) -> impl Iterator<Item = &'n Taint> {
    node.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule && !spec.tolerates(taint))
}

/// The key of the first requirement that the node fails, and that requirement in words.
fn fault_of(term: &Term<'_>, node: &Node) -> Option<(String, String)> {
    let described = first_unmet(term, node).map(|each| (each.key.to_string(), in_words(each)));
    described.or_else(|| term.is_empty().then(|| (String::new(), "an empty term".into())))
}

fn in_words(requirement: &Requirement<'_>) -> String {
    let (key, values) = (&*requirement.key, requirement.values.iter().map(|value| &**value).join("|"));
    match &*requirement.operator {
        "In" => format!("{key}={values}"),
        "NotIn" => format!("{key}!={values}"),
        "Exists" => key.to_owned(),
        "DoesNotExist" => format!("!{key}"),
        operator => format!("{key} {operator} {values}"),
    }
}

impl Fit<'_> {
    /// One line for each obstacle. `remark` adds to it.
    pub fn lines(&self, remark: impl Fn(&Obstacle) -> &'static str) -> Vec<String> {
        let line = |(obstacle, nodes): (&Obstacle, &Vec<&str>)| {
            format!("{obstacle}{} rules out {}: {}", remark(obstacle), count(nodes.len(), "node"), some_of(nodes))
        };
        self.ruled_out.iter().map(line).collect()
    }
}
