//! A question about a request that needs no node. [`Condition::holds`] answers it, and
//! [`Condition::to_cel`] lets the API server answer it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::baseline;
use super::cel::{self, Scope, string};
use super::field::Field;
use super::subject::Subject;
use super::users::{ACCOUNT_PREFIX, account_of};
use crate::engine::pod::{ALLOW_LIST_ANNOTATION, HOSTNAME_LABEL, MAX_JOB_ANNOTATION_BYTES, MAX_JOB_ENTRIES, Term};
use crate::engine::policy::{Label, Pattern, Taint};

#[derive(Clone, Debug)]
pub enum Condition {
    /// Put first the part that rules out the most pods: [`Self::widened`] keeps only that one.
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Box<Self>),
    IsCreation,
    /// The request is an update, and this condition held for the old pod.
    Before(Box<Self>),
    /// Used in many places and worked out once. In a policy it becomes a variable of this name.
    Shared(&'static str, SharedId, Arc<Self>),
    /// Some word of the field matches some pattern.
    Is(Field, Vec<Pattern>),
    Label(String, Pattern),
    SelectsBy(String),
    /// The requester is a service account of the pod's own namespace.
    FromHome,
    /// A toleration's `Lt` or `Gt` on the taint's key holds for this value, in the taint's effect.
    Compares(Box<Taint>, i64),
    IsPrivileged,
    /// See [`crate::engine::pod::Pod::is_crowded`].
    IsCrowded,
    /// The pod is a stored one that does not show who created it.
    IsCreatorUnknown,
    /// The pod's namespace limits its tolerations.
    HasAllowList,
    SomeTerm(TermTest),
    /// There is a required affinity, and each of its terms is empty or passes one of the tests.
    EveryTerm(Vec<TermTest>),
}

/// Tells shared conditions apart. No two that were ever made have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SharedId(u64);

#[derive(Clone, Debug)]
pub enum TermTest {
    Anything,
    Mentions(String),
    NamesNodes,
    AsksFor(Label),
    Excludes(Label),
}

pub fn all(parts: impl IntoIterator<Item = Condition>) -> Condition {
    Condition::All(parts.into_iter().collect())
}

/// Tests of one field become one test, so that a long policy makes lists longer and adds no logic.
pub fn any(parts: impl IntoIterator<Item = Condition>) -> Condition {
    let (mut lists, mut rest) = (Vec::<(Field, Vec<Pattern>)>::new(), Vec::new());
    for part in parts.into_iter().flat_map(|part| if let Condition::Any(inner) = part { inner } else { vec![part] }) {
        match part {
            Condition::Is(field, patterns) => match lists.iter_mut().find(|(listed, _)| *listed == field) {
                Some((_, cache)) => cache.extend(patterns),
                None => lists.push((field, patterns)),
            },
            other => rest.push(other),
        }
    }
    Condition::Any(lists.into_iter().map(|(field, patterns)| Condition::Is(field, patterns)).chain(rest).collect())
}

pub fn not(condition: Condition) -> Condition {
    if let Condition::Not(inner) = condition { *inner } else { Condition::Not(Box::new(condition)) }
}

impl Field {
    pub fn is<T: AsRef<str>>(self, patterns: impl IntoIterator<Item = T>) -> Condition {
        Condition::Is(self, patterns.into_iter().map(|text| Pattern::new(text.as_ref())).collect())
    }
}

impl Condition {
    pub const ALWAYS: Self = Self::All(Vec::new());
    pub const NEVER: Self = Self::Any(Vec::new());

    pub fn shared(self, name: &'static str) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self::Shared(name, SharedId(NEXT_ID.fetch_add(1, Ordering::Relaxed)), Arc::new(self))
    }

    pub fn before(self) -> Self {
        Self::Before(Box::new(self))
    }

    pub fn holds(&self, subject: &Subject<'_>) -> bool {
        let Subject { requester, pod, cache, is_creator_unknown, .. } = subject;
        match self {
            Self::All(parts) => parts.iter().all(|part| part.holds(subject)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(subject)),
            Self::Not(inner) => !inner.holds(subject),
            Self::IsCreation => subject.before.is_none(),
            Self::Before(inner) => subject.before.as_ref().is_some_and(|old| inner.holds(old)),
            Self::Shared(_, id, inner) => cache.answer(*id, || inner.holds(subject)),
            Self::Is(Field::Creator | Field::CreatorAccount, _) | Self::FromHome if *is_creator_unknown => true,
            Self::Is(field, patterns) => {
                subject.in_focus(field.words(subject)).iter().any(|word| Pattern::any_matches(patterns, word))
            }
            Self::Label(key, pattern) => pod.label(key).is_some_and(|value| pattern.matches(value)),
            Self::SelectsBy(key) => subject.selected(key).is_some(),
            Self::FromHome => account_of(requester.user).is_some_and(|(home, _)| home == requester.namespace),
            Self::Compares(taint, _) => subject
                .in_focus(&pod.spec.tolerations)
                .iter()
                .any(|each| matches!(&*each.operator, "Lt" | "Gt") && each.tolerates(taint)),
            Self::HasAllowList => subject.has_allow_list,
            Self::IsPrivileged => pod.is_privileged(),
            Self::IsCrowded => pod.is_crowded(),
            Self::IsCreatorUnknown => *is_creator_unknown,
            Self::SomeTerm(test) => pod.spec.required_terms().unwrap_or_default().iter().any(|term| test.holds(term)),
            Self::EveryTerm(tests) => pod.spec.required_terms().is_some_and(|terms| {
                terms.iter().all(|term| term.is_empty() || tests.iter().any(|test| test.holds(term)))
            }),
        }
    }

    /// Evaluates a condition that reads nothing but tolerations, on one of them alone.
    pub fn holds_for_toleration(&self, subject: &Subject<'_>, index: usize) -> bool {
        subject.focus.set(Some(index));
        let holds = self.holds(subject);
        subject.focus.set(None);
        holds
    }

    pub fn to_cel(&self, scope: &mut Scope) -> String {
        let pod = scope.pod;
        match self {
            Self::All(parts) => scope.join(parts.iter(), Self::to_cel, cel::all),
            Self::Any(parts) => scope.join(parts.iter(), Self::to_cel, cel::any),
            Self::Not(inner) => cel::not(inner.to_cel(scope)),
            Self::IsCreation => scope.is_create(),
            Self::Before(_) if scope.is_for_creations => cel::FALSE.into(),
            Self::Before(inner) => cel::all([cel::not(scope.is_create()), scope.of_old_pod(|old| inner.to_cel(old))]),
            Self::Shared(name, id, inner) => scope.shared(name, *id, |scope| inner.to_cel(scope)),
            Self::Is(field, patterns) => {
                let source = field.source(scope);
                scope.matches(source, patterns, field.star())
            }
            Self::Label(key, pattern) => {
                let label = scope.name("label", format!("{pod}.metadata.?labels[?{}]", string(key)));
                let is_open = pattern.matches("") && pattern.as_str().contains('*');
                let matches = cel::glob(&format!("{label}.value()"), std::slice::from_ref(pattern), "(?s:.*)");
                cel::all([format!("{label}.hasValue()"), if is_open { cel::TRUE.into() } else { matches }])
            }
            Self::SelectsBy(key) => {
                scope.name("selects", format!("{pod}.spec.?nodeSelector[?{}].hasValue()", string(key)))
            }
            Self::FromHome => {
                let prefix = format!(r#"{} + request.namespace + ":""#, string(ACCOUNT_PREFIX));
                scope.name("fromHome", format!("request.userInfo.username.startsWith({prefix})"))
            }
            Self::Compares(taint, number) => format!(
                r#"{pod}.spec.tolerations.exists(t, t.?key.orValue("") == {} && t.?effect.orValue("") in ["", {}] && {})"#,
                string(&taint.key),
                string(taint.effect.as_ref()),
                compares(*number, r#"t.?operator.orValue("")"#, "t.value"),
            ),
            Self::HasAllowList => {
                let annotation = string(ALLOW_LIST_ANNOTATION);
                scope.name("allowList", format!("namespaceObject.metadata.?annotations[?{annotation}].hasValue()"))
            }
            Self::IsPrivileged => scope.name("privileged", baseline::is_privileged(pod)),
            Self::IsCrowded => scope.name("crowded", is_crowded(pod)),
            Self::IsCreatorUnknown => cel::FALSE.into(),
            Self::SomeTerm(test) => format!("{}.exists(t, {})", scope.terms(), test.to_cel()),
            Self::EveryTerm(tests) => {
                // What is the same for every pool is asked once.
                let (own, common): (Vec<_>, Vec<_>) =
                    tests.iter().partition(|test| matches!(test, TermTest::AsksFor(_) | TermTest::Excludes(_)));
                let (terms, is_empty) = (scope.terms(), "!has(t.matchExpressions) && !has(t.matchFields)".to_owned());
                let passes = cel::any([is_empty].into_iter().chain(common.into_iter().map(TermTest::to_cel)));
                let rest = scope.name("terms", format!("{terms}.filter(t, {})", cel::not(passes)));
                let own = cel::any(own.into_iter().map(TermTest::to_cel));
                scope.name("everyTerm", format!("(size({terms}) > 0 && {rest}.all(t, {own}))"))
            }
        }
    }

    /// A cheap condition that holds wherever this one does, with no list of over `max_bytes`.
    pub fn widened(&self, max_bytes: usize) -> Self {
        let is_long = |part: &Self| {
            let Self::Is(_, list) = part else { return false };
            list.iter().map(Pattern::as_str).collect::<BTreeSet<_>>().iter().map(|text| text.len() + 4).sum::<usize>()
                > max_bytes
        };
        match self {
            Self::All(parts) => parts.first().map_or(Self::ALWAYS, |first| first.widened(max_bytes)),
            Self::Any(parts) => match any(parts.iter().map(|part| part.widened(max_bytes))) {
                Self::Any(merged) if merged.iter().any(is_long) => Self::ALWAYS,
                merged => merged,
            },
            Self::Shared(.., inner) => inner.widened(max_bytes),
            Self::Before(inner) => inner.widened(max_bytes).before(),
            leaf if is_long(leaf) || matches!(leaf, Self::Not(_)) => Self::ALWAYS,
            leaf => leaf.clone(),
        }
    }
}

impl TermTest {
    pub fn holds(&self, term: &Term<'_>) -> bool {
        let mut expressions = term.match_expressions.iter();
        match self {
            Self::Anything => true,
            Self::Mentions(key) => expressions.any(|each| *each.key == **key),
            Self::NamesNodes => {
                term.match_fields.iter().any(|each| each.operator == "In")
                    || expressions.any(|each| each.lists(HOSTNAME_LABEL))
            }
            Self::AsksFor(label) => expressions.any(|each| each.asks_for(&label.key, &label.value)),
            Self::Excludes(label) => term.excludes(label),
        }
    }

    fn to_cel(&self) -> String {
        let on = |key: &str, test: String| {
            format!(
                "t.?matchExpressions.orValue([]).exists(e, {})",
                cel::all([format!("e.key == {}", string(key)), test])
            )
        };
        let lists = r#"e.operator == "In""#;
        match self {
            Self::Anything => cel::TRUE.into(),
            Self::Mentions(key) => on(key, cel::TRUE.into()),
            Self::NamesNodes => {
                cel::any([format!("t.?matchFields.orValue([]).exists(e, {lists})"), on(HOSTNAME_LABEL, lists.into())])
            }
            Self::AsksFor(label) => {
                on(&label.key, format!("{lists} && e.values.all(v, v == {})", string(&label.value)))
            }
            Self::Excludes(label) => {
                let listed = format!("{} in e.?values.orValue([])", string(&label.value));
                let by_number =
                    label.value.parse().map_or(cel::FALSE.into(), |n| compares(n, "e.operator", "e.values[0]"));
                let by_list = format!(r#"e.operator == ({listed} ? "In" : "NotIn")"#);
                on(&label.key, cel::not(cel::any([r#"e.operator == "Exists""#.into(), by_list, by_number])))
            }
        }
    }
}

fn compares(number: i64, operator: &str, bound: &str) -> String {
    format!(r#"({operator} == "Gt" && {number} > int({bound}) || {operator} == "Lt" && {number} < int({bound}))"#)
}

fn is_crowded(pod: &str) -> String {
    let fields = [
        "metadata.?labels.orValue({})",
        "metadata.?annotations.orValue({})",
        "spec.?nodeSelector.orValue({})",
        "spec.?tolerations.orValue([])",
    ];
    let by_count = fields.map(|field| format!("size({pod}.{field}) > {MAX_JOB_ENTRIES}"));
    let by_size = format!("{} > {MAX_JOB_ANNOTATION_BYTES}", cel::annotation_bytes(pod));
    cel::any(by_count.into_iter().chain([by_size]))
}
