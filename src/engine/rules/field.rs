//! The words that a condition can read off a request: in Rust, and in CEL.

use std::borrow::Cow;

use super::cel::{Scope, Source, literal, string};
use super::edit::Edit;
use super::subject::Subject;
use super::users::account_of;
use crate::engine::pod::{Requirement, Toleration, gitlab};

/// A part of a request. Each gives any number of words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount)]
pub enum Field {
    Namespace,
    User,
    Group,
    /// The user. A stored pod's unknown creator matches any pattern.
    Creator,
    /// The creator, if that is a service account.
    CreatorAccount,
    OwnerKind,
    LabelKey,
    AnnotationKey,
    /// Each key that the preferred node affinity reads.
    PreferredKey,
    /// The architecture that the helper image's tag names.
    HelperArch,
    Account,
    NodeName,
    /// The GitLab project's id, from the pod's name.
    Project,
    /// The project's id from the `pod` label, which a job's author may be able to set.
    ProjectByLabel,
    /// The project's id and the pod's account, as `project/account`.
    Claim,
    TolerationKey,
    /// `key=value` for each toleration, whatever its effect. `Exists` has an empty value.
    NamedTaint,
    /// `key=value:Effect`, `key:Effect` for `Exists`, or `key~:Effect` for a numeric comparison.
    Toleration,
    /// `key=value` for each entry of the node selector.
    Selected,
    /// `key=value` for each `In` of the first affinity term that is not empty. Only its first value is read.
    Asked,
}

impl Field {
    pub(super) fn words<'s, 'r>(self, subject: &'s Subject<'r>) -> &'s [Cow<'r, str>] {
        subject.cache.words(self, || self.read(subject))
    }

    fn read<'r>(self, subject: &Subject<'r>) -> Vec<Cow<'r, str>> {
        let (requester, pod) = (subject.requester, subject.pod);
        let one = |word: Option<&'r str>| word.map(Cow::from).into_iter().collect();
        let tolerations =
            |word: fn(&Toleration<'_>) -> String| pod.spec.tolerations.iter().map(|t| word(t).into()).collect();
        match self {
            Self::Namespace => one(Some(requester.namespace)),
            Self::User | Self::Creator => one(Some(requester.user)),
            Self::Group => requester.groups.iter().map(|group| Cow::from(&**group)).collect(),
            Self::CreatorAccount => one(account_of(requester.user).map(|_| requester.user)),
            Self::OwnerKind => pod.owners().iter().map(|owner| Cow::from(&*owner.kind)).collect(),
            Self::LabelKey => {
                pod.metadata.iter().flat_map(|each| each.labels.iter()).map(|(key, _)| key.into()).collect()
            }
            Self::AnnotationKey => {
                pod.metadata.iter().flat_map(|each| each.annotations.iter()).map(|(key, _)| key.into()).collect()
            }
            Self::PreferredKey => {
                let terms = pod.spec.node_affinity().into_iter().flat_map(|affinity| affinity.preferred.iter());
                terms
                    .flat_map(|term| term.preference.match_expressions.iter())
                    .map(|each| Cow::from(&*each.key))
                    .collect()
            }
            Self::HelperArch => one(gitlab::helper_arch(pod)),
            Self::Account => one(Some(pod.spec.account())),
            Self::NodeName => one(Some(&*pod.spec.node_name).filter(|name| !name.is_empty())),
            Self::Project => one(gitlab::project(pod)),
            Self::ProjectByLabel => one(pod.label(gitlab::NAME_LABEL).and_then(gitlab::project_in)),
            Self::Claim => vec![format!("{}/{}", gitlab::project(pod).unwrap_or_default(), pod.spec.account()).into()],
            Self::TolerationKey => tolerations(|t| t.key.to_string()),
            Self::NamedTaint => tolerations(|t| match &*t.operator {
                "" | "Equal" | "Exists" => [&*t.key, "=", &t.value].concat(),
                _ => String::new(),
            }),
            Self::Toleration => tolerations(|t| match &*t.operator {
                "" | "Equal" => [&*t.key, "=", &t.value, ":", &t.effect].concat(),
                "Exists" => [&*t.key, ":", &t.effect].concat(),
                _ => [&*t.key, "~:", &t.effect].concat(),
            }),
            Self::Selected => subject.selector().map(|(key, value)| [key, "=", value].concat().into()).collect(),
            Self::Asked => {
                let first = pod.spec.required_terms().unwrap_or_default().iter().find(|term| !term.is_empty());
                let word = |e: &Requirement<'_>| Some([&*e.key, "=", e.values.first()?].concat().into());
                let expressions = first.iter().flat_map(|term| term.match_expressions.iter());
                expressions.filter(|each| each.operator == "In").filter_map(word).collect()
            }
        }
    }

    pub(super) fn source(self, scope: &mut Scope) -> Source {
        let pod = scope.pod;
        let text = |expression: &str| Source::Text(expression.into());
        let each = |list: &str, word: &str| Source::Each { list: list.into(), word: word.into() };
        let tolerations = format!("{pod}.spec.?tolerations.orValue([])");
        let account = format!(r#"{pod}.spec.?serviceAccountName.orValue("default")"#);
        let (key, value, operator) =
            (r#"x.?key.orValue("")"#, r#"x.?value.orValue("")"#, r#"x.?operator.orValue("Equal")"#);
        match self {
            Self::Namespace => text("request.namespace"),
            Self::User | Self::Creator | Self::CreatorAccount => text("request.userInfo.username"),
            Self::Group => each("request.userInfo.?groups.orValue([])", "x"),
            Self::OwnerKind => each(&format!("{pod}.metadata.?ownerReferences.orValue([])"), "x.kind"),
            Self::LabelKey => each(&format!("{pod}.metadata.?labels.orValue({{}})"), "x"),
            Self::AnnotationKey => each(&format!("{pod}.metadata.?annotations.orValue({{}})"), "x"),
            Self::PreferredKey => {
                let terms = format!("{pod}.{}.orValue([])", Edit::PREFERRED.replace('/', ".?"));
                let keys = r#"p.preference.?matchExpressions.orValue([]).map(e, string(e.key)).join(" ")"#;
                each(&format!(r#"{terms}.map(p, {keys}).join(" ").split(" ")"#), "x")
            }
            Self::HelperArch => text(&helper_arch(scope)),
            Self::Account => text(&account),
            Self::NodeName => text(&format!(r#"{pod}.spec.?nodeName.orValue("")"#)),
            Self::Project => text(&project_of(pod)),
            Self::ProjectByLabel => {
                text(&project_in(&format!(r#"{pod}.metadata.?labels[?{}].orValue("")"#, string(gitlab::NAME_LABEL))))
            }
            Self::Claim => text(&format!(r#"{} + "/" + {account}"#, project_of(pod))),
            Self::TolerationKey => each(&tolerations, key),
            Self::NamedTaint => {
                each(&tolerations, &format!(r#"({operator} in ["Lt", "Gt"] ? "" : {key} + "=" + {value})"#))
            }
            Self::Toleration => {
                let middle = format!(r#"({operator} == "Equal" ? "=" + {value} : x.operator == "Exists" ? "" : "~")"#);
                each(&tolerations, &format!(r#"{key} + {middle} + ":" + x.?effect.orValue("")"#))
            }
            Self::Selected => each(
                &format!("{pod}.spec.?nodeSelector.orValue({{}})"),
                &format!(r#"x + "=" + {pod}.spec.nodeSelector[x]"#),
            ),
            Self::Asked => {
                let terms = format!("{}.filter(t, has(t.matchExpressions) || has(t.matchFields))", scope.terms());
                let list = format!(r#"{terms}[?0].?matchExpressions.orValue([]).filter(e, e.operator == "In")"#);
                each(&list, r#"x.key + "=" + x.values[0]"#)
            }
        }
    }

    /// The regular expression for a pattern's `*`.
    pub(super) fn star(self) -> &'static str {
        if self == Self::CreatorAccount { "[^:]*" } else { "(?s:.*)" }
    }
}

fn project_of(pod: &str) -> String {
    project_in(&format!(r#"{pod}.metadata.?name.orValue({pod}.metadata.?generateName.orValue(""))"#))
}

fn project_in(name: &str) -> String {
    let marker = string(&[gitlab::BEFORE_PROJECT, "[0-9]+", gitlab::AFTER_PROJECT].concat());
    format!(r#"({name}.startsWith({}) ? {name}.find({marker}).find("[0-9]+") : "")"#, string(gitlab::NAME_PREFIX))
}

/// CEL for the architecture in the helper image's tag. It gives an empty string if the tag names none.
fn helper_arch(scope: &mut Scope) -> String {
    let pod = scope.pod;
    let named =
        |field: &str, name: &str| format!("{pod}.spec.?{field}.orValue([]).filter(c, c.name == {})", string(name));
    let containers =
        format!("{} + {}", named("initContainers", gitlab::BOOTSTRAP), named("containers", gitlab::HELPER));
    let image = format!(r#"string(({containers})[?0].?image.orValue(""))"#);
    let words = scope.name("words", literal(&gitlab::arch_words().collect()));
    let parts = format!(r#"{image}.split("@")[0].find(":[^/]*$").replace(":", "", 1).split("-")"#);
    format!(r#"{parts}.filter(p, p in {words}).map(p, string({words}[p]))[?0].orValue("")"#)
}
