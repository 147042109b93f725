//! The parts of a pod's placement, and who set each.

use itertools::Itertools;

use crate::engine::decide::Node;
use crate::engine::decide::scheduling::first_unmet;
use crate::engine::pod::{CONFINED_LABEL, POOL_LABEL, Pod, Requirement, Term};
use crate::engine::policy::{ARCH_LABEL, Policy, Pool};
use crate::engine::text::OneLine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetBy {
    /// The job or its runner. An architecture that follows the runner's helper counts as theirs.
    Job,
    /// The policy gives it to such a pod, whether or not the pod came with it.
    Policy,
}

pub(super) struct Demand<'p> {
    test: Test<'p>,
    pub set_by: SetBy,
}

enum Test<'p> {
    Name(&'p str),
    Label(&'p str, &'p str),
    Expression(&'p Requirement<'p>),
    Field(&'p Requirement<'p>),
    AnyTerm(&'p [Term<'p>]),
}

/// Each must be met.
pub(super) fn demands<'p>(pod: Pod<'p>, policy: Option<&Policy>) -> Vec<Demand<'p>> {
    let spec = pod.spec;
    let mut tests: Vec<Test<'p>> = spec.node_selector.iter().map(|(key, value)| Test::Label(key, value)).collect();
    tests.extend((!spec.node_name.is_empty()).then(|| Test::Name(&spec.node_name)));
    match spec.required_terms() {
        None => {}
        Some([only]) if !only.is_empty() => {
            tests.extend(only.match_expressions.iter().map(Test::Expression));
            tests.extend(only.match_fields.iter().map(Test::Field));
        }
        Some(terms) => tests.push(Test::AnyTerm(terms)),
    }
    let demand = |test: Test<'p>| {
        let is_the_policys = policy.is_some_and(|policy| test.is_given_by(policy, pod));
        Demand { test, set_by: if is_the_policys { SetBy::Policy } else { SetBy::Job } }
    };
    tests.into_iter().map(demand).collect()
}

/// The pool that has injected the pod, or else confined it.
pub(super) fn pool_of<'p>(policy: &'p Policy, pod: Pod<'_>) -> Option<&'p Pool> {
    named_by(policy, pod, POOL_LABEL).or_else(|| named_by(policy, pod, CONFINED_LABEL))
}

fn named_by<'p>(policy: &'p Policy, pod: Pod<'_>, label: &str) -> Option<&'p Pool> {
    policy.pools.iter().find(|pool| pod.label(label) == Some(&pool.name))
}

impl Demand<'_> {
    pub fn is_met_by(&self, node: &Node) -> bool {
        match self.test {
            Test::Name(name) => *node.name == *name,
            Test::Label(key, value) => node.label(key) == Some(value),
            Test::Expression(requirement) => requirement.accepts(node.label(&requirement.key)),
            Test::Field(requirement) => requirement.accepts(Some(&node.name)),
            Test::AnyTerm(terms) => terms.iter().any(|term| !term.is_empty() && first_unmet(term, node).is_none()),
        }
    }

    /// It goes after "a node that has".
    pub fn in_words(&self) -> String {
        let words = match self.test {
            Test::Name(name) => format!("the name {name}"),
            Test::Label(key, value) => format!("{key}={value}"),
            Test::Expression(requirement) | Test::Field(requirement) => in_words(requirement),
            Test::AnyTerm(terms) => terms.iter().map(term_in_words).join(" or "),
        };
        OneLine(&words).to_string()
    }
}

impl Test<'_> {
    fn is_given_by(&self, policy: &Policy, pod: Pod<'_>) -> bool {
        match *self {
            Self::Label(key, value) => {
                let injector = named_by(policy, pod, POOL_LABEL);
                let confined_to = named_by(policy, pod, CONFINED_LABEL).and_then(|pool| pool.label.as_ref());
                let mut given = injector.into_iter().flat_map(Pool::selectors).chain(confined_to);
                given.any(|label| label.key == key && label.value == value)
                    || (key == ARCH_LABEL && injector.is_some_and(|pool| pool.jobs.arch == Some(value)))
            }
            Self::Expression(requirement) => {
                let mut labels = policy.pools.iter().flat_map(|pool| &pool.label);
                requirement.operator == "NotIn"
                    && labels.any(|label| *requirement.key == label.key && !requirement.accepts(Some(&label.value)))
            }
            Self::Name(_) | Self::Field(_) | Self::AnyTerm(_) => false,
        }
    }
}

fn term_in_words(term: &Term<'_>) -> String {
    let requirements = term.match_expressions.iter().chain(&*term.match_fields);
    if term.is_empty() { "an empty term".into() } else { requirements.map(in_words).join(" and ") }
}

fn in_words(requirement: &Requirement<'_>) -> String {
    let key = &*requirement.key;
    let values = requirement.values.iter().map(|value| &**value).join("|");
    match &*requirement.operator {
        "In" => format!("{key}={values}"),
        "NotIn" => format!("{key}!={values}"),
        "Exists" => key.to_owned(),
        "DoesNotExist" => format!("!{key}"),
        operator => format!("{key} {operator} {values}"),
    }
}
