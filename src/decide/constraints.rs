//! Which nodes a pod's selector and required affinity leave open.

use std::sync::Arc;

use super::facts::{HOSTNAME_LABEL, Node, Nodes};
use crate::pod::{MAX_ENTRIES, Map, Requirement, Spec, Term};
use crate::policy::Label;

/// Label comparisons that one question may cost. A pod could otherwise buy a timeout, and with it admission.
const MAX_COMPARISONS: usize = 200_000;

#[derive(Clone, Debug)]
pub struct Constraints<'r> {
    selector: &'r Map<'r>,
    /// Selector entries that injection is about to add.
    added: Vec<(&'r str, &'r str)>,
    terms: Option<&'r [Term<'r>]>,
}

/// The selector together with one term of the affinity: one way for the pod to be placed.
#[derive(Clone, Copy)]
pub struct Way<'c> {
    constraints: &'c Constraints<'c>,
    term: Option<&'c Term<'c>>,
}

impl<'r> Constraints<'r> {
    pub fn of(spec: &'r Spec<'r>) -> Self {
        Self { selector: &spec.node_selector, added: Vec::new(), terms: spec.required_terms() }
    }

    pub fn select(&mut self, key: &'r str, value: &'r str) {
        self.added.push((key, value));
    }

    pub fn selected(&self, key: &str) -> Option<&str> {
        self.entries().find(|(candidate, _)| *candidate == key).map(|(_, value)| value)
    }

    pub fn selects(&self, key: &str, value: &str) -> bool {
        self.selected(key) == Some(value)
    }

    fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        self.selector.iter().chain(self.added.iter().copied())
    }

    pub fn ways(&self) -> impl Iterator<Item = Way<'_>> {
        let unconstrained = self.terms.is_none().then_some(None);
        let terms = self.terms.unwrap_or_default().iter().filter(|term| !term.is_empty()).map(Some);
        terms.chain(unconstrained).map(|term| Way { constraints: self, term })
    }

    pub fn is_open(&self) -> bool {
        self.terms.is_none() && self.entries().next().is_none()
    }

    pub fn mentions(&self, key: &str) -> bool {
        self.selected(key).is_some() || self.ways().any(|way| way.expressions().iter().any(|each| each.key == key))
    }

    /// Whether no node with this label can be chosen, going by the pod's text alone.
    pub fn excludes(&self, key: &str, value: &str) -> bool {
        self.ways().all(|way| way.excludes(key, value))
    }

    /// Whether selecting this label as well would leave the pod nowhere to go.
    pub fn conflicts_with(&self, key: &str, value: &str, nodes: &Nodes) -> bool {
        self.ways()
            .all(|way| way.excludes(key, value) || way.is_pinned_to(nodes, |node| node.label(key) != Some(value)))
    }

    /// Whether trying every way on this many nodes stays cheap.
    pub fn is_affordable(&self, nodes: &[Arc<Node>]) -> bool {
        let selector = self.selector.iter().len() + self.added.len();
        let size = |way: Way<'_>| {
            selector + way.expressions().iter().chain(way.fields()).map(|each| each.values.len() + 1).sum::<usize>()
        };
        self.ways().map(size).sum::<usize>().saturating_mul(nodes.len().max(1)) <= MAX_COMPARISONS
    }

    /// Whether going through the ways at all stays cheap: each one repeats the selector.
    pub fn is_tractable(&self) -> bool {
        self.selector.iter().len().saturating_mul(self.terms.map_or(1, <[Term]>::len)) <= MAX_ENTRIES
    }
}

impl<'c> Way<'c> {
    fn expressions(self) -> &'c [Requirement<'c>] {
        self.term.map_or(&[], |term| &term.match_expressions)
    }

    fn fields(self) -> &'c [Requirement<'c>] {
        self.term.map_or(&[], |term| &term.match_fields)
    }

    pub fn matches(self, node: &Node) -> bool {
        self.constraints.entries().all(|(key, value)| node.label(key) == Some(value))
            && self.expressions().iter().all(|each| each.accepts(node.label(&each.key)))
            && self.fields().iter().all(|each| each.accepts(Some(&node.name)))
    }

    pub fn excludes(self, key: &str, value: &str) -> bool {
        self.constraints.selected(key).is_some_and(|selected| selected != value)
            || self.expressions().iter().any(|each| each.key == key && !each.accepts(Some(value)))
    }

    pub fn term_asks_for(self, label: &Label) -> bool {
        self.expressions().iter().any(|each| each.is_only(&label.key, "In", &label.value))
    }

    /// Whether it lists nodes by name, and every one of them is known and passes `test`.
    pub fn is_pinned_to(self, nodes: &Nodes, test: impl Fn(&Node) -> bool) -> bool {
        self.constraints.selected(HOSTNAME_LABEL).and_then(|hostname| nodes.with_hostname(hostname)).is_some_and(&test)
            || self.term_is_pinned_to(nodes, test)
    }

    pub fn term_is_pinned_to(self, nodes: &Nodes, test: impl Fn(&Node) -> bool) -> bool {
        let lists = |each: &Requirement<'_>, key: &str, find: for<'n> fn(&'n Nodes, &str) -> Option<&'n Node>| {
            each.key == key
                && each.operator == "In"
                && !each.values.is_empty()
                && each.values.iter().all(|name| find(nodes, name).is_some_and(&test))
        };
        self.expressions().iter().any(|each| lists(each, HOSTNAME_LABEL, Nodes::with_hostname))
            || self.fields().iter().any(|each| lists(each, "metadata.name", Nodes::named))
    }
}
