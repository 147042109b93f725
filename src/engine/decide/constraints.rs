//! Which nodes a pod's selector and required affinity leave open.

use super::facts::{Node, Nodes};
use super::scheduling::{first_unmet, unmet_selector};
use crate::engine::pod::{HOSTNAME_LABEL, Requirement, Term};
use crate::engine::policy::Label;
use crate::engine::rules::Subject;

/// A requirement is added to every term, and a patch too large to send in time would let the pod through.
pub const MAX_PATCHED_TERMS: usize = 256;

/// The selector together with one term of the affinity: one way for the pod to be placed.
#[derive(Clone, Copy)]
pub struct Alternative<'s, 'r> {
    subject: &'s Subject<'r>,
    term: Option<&'r Term<'r>>,
}

pub fn alternatives<'s, 'r>(subject: &'s Subject<'r>) -> impl Iterator<Item = Alternative<'s, 'r>> {
    let terms = subject.pod.spec.required_terms();
    let unconstrained = terms.is_none().then_some(None);
    let terms = terms.unwrap_or_default().iter().filter(|term| !term.is_empty()).map(Some);
    terms.chain(unconstrained).map(|term| Alternative { subject, term })
}

/// Whether the pod has neither a selector nor a required affinity.
pub fn is_open(subject: &Subject<'_>) -> bool {
    subject.pod.spec.required_terms().is_none() && subject.selector().next().is_none()
}

/// Whether no node with this label can be chosen, going by the pod's text alone.
pub fn excludes(subject: &Subject<'_>, label: &Label) -> bool {
    alternatives(subject).all(|each| each.excludes(label))
}

/// Whether selecting this label as well would leave the pod nowhere to go.
pub fn conflicts_with(subject: &Subject<'_>, label: &Label, nodes: &Nodes) -> bool {
    // The kubelet refuses a pod that names its node and then selects another.
    let node_name = &subject.pod.spec.node_name;
    (!node_name.is_empty() && !nodes.named(node_name).is_some_and(|node| node.has(label)))
        || alternatives(subject).all(|each| each.excludes(label) || each.is_pinned_to(nodes, |node| !node.has(label)))
}

impl<'s, 'r> Alternative<'s, 'r> {
    fn expressions(self) -> &'r [Requirement<'r>] {
        self.term.map_or(&[], |term| &term.match_expressions)
    }

    fn fields(self) -> &'r [Requirement<'r>] {
        self.term.map_or(&[], |term| &term.match_fields)
    }

    /// What trying it on one node may cost.
    pub fn steps(self) -> usize {
        self.subject.selector().count()
            + self.expressions().iter().chain(self.fields()).map(|each| 1 + each.values.len() / 8).sum::<usize>()
            + 1
    }

    pub fn matches(self, node: &Node) -> bool {
        unmet_selector(self.subject.selector(), node).next().is_none()
            && self.term.is_none_or(|term| first_unmet(term, node).is_none())
    }

    /// As if the node had whatever is asked of the labels whose key is `ignored`.
    pub fn matches_apart_from(self, is_ignored: fn(&str) -> bool, node: &Node) -> bool {
        unmet_selector(self.subject.selector(), node).all(|(key, _)| is_ignored(key))
            && self.expressions().iter().all(|each| is_ignored(&each.key) || each.accepts(node.label(&each.key)))
            && self.fields().iter().all(|each| each.accepts(Some(&node.name)))
    }

    /// The keys of the labels that it reads.
    pub fn keys(self) -> impl Iterator<Item = &'s str> {
        self.subject.selector().map(|(key, _)| key).chain(self.expressions().iter().map(|each| &*each.key))
    }

    pub fn excludes(self, label: &Label) -> bool {
        self.subject.selected(&label.key).is_some_and(|selected| selected != label.value)
            || self.term.is_some_and(|term| term.excludes(label))
    }

    pub fn term_asks_for(self, label: &Label) -> bool {
        self.expressions().iter().any(|each| each.asks_for(&label.key, &label.value))
    }

    /// Whether it lists nodes by name, and every one of them is known and passes `test`.
    pub fn is_pinned_to(self, nodes: &Nodes, test: impl Fn(&Node) -> bool) -> bool {
        self.subject.selected(HOSTNAME_LABEL).and_then(|hostname| nodes.with_hostname(hostname)).is_some_and(&test)
            || self.term_is_pinned_to(nodes, test)
    }

    pub fn term_is_pinned_to(self, nodes: &Nodes, test: impl Fn(&Node) -> bool) -> bool {
        let lists = |each: &Requirement<'_>, key: &str, find: for<'n> fn(&'n Nodes, &str) -> Option<&'n Node>| {
            each.lists(key) && each.values.iter().all(|name| find(nodes, name).is_some_and(&test))
        };
        self.expressions().iter().any(|each| lists(each, HOSTNAME_LABEL, Nodes::with_hostname))
            || self.fields().iter().any(|each| lists(each, "metadata.name", Nodes::named))
    }
}
