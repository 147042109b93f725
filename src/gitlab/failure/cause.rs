//! The table of causes. The head of causes.toml describes its fields.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use regex::Regex;
use serde::Deserialize;

use super::facts::Facts;
use super::pattern;

static TABLE: LazyLock<Table> = LazyLock::new(|| toml::from_str(include_str!("causes.toml")).expect("it is constant"));

#[derive(Deserialize)]
struct Table {
    cause: Vec<Cause>,
}

#[derive(Deserialize)]
pub struct Cause {
    pub id: String,
    #[serde(default)]
    from: Vec<Source>,
    pub(super) sign: Option<Sign>,
    #[serde(default)]
    pub(super) given: BTreeMap<String, String>,
    #[serde(flatten)]
    words: Words,
    #[serde(default, rename = "variant")]
    variants: Vec<Variant>,
}

#[derive(Deserialize)]
struct Variant {
    when: BTreeMap<String, Sign>,
    #[serde(flatten)]
    words: Words,
}

#[derive(Deserialize)]
struct Words {
    says: Option<String>,
    likely: Option<bool>,
    or: Option<Vec<String>>,
    tell: Option<String>,
    developer: Option<String>,
    operator: Option<String>,
}

/// Compiled on first use, since most runs need few of them.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Sign {
    text: String,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Error,
    Scheduler,
    Start,
    Run,
    Script,
    Transfer,
    Fallback,
}

/// What a cause says, given the facts.
pub struct Advice {
    pub says: String,
    pub is_likely: bool,
    pub rivals: Vec<&'static Cause>,
    pub tell: Option<String>,
    pub developer: Option<String>,
    pub operator: Option<String>,
}

impl Cause {
    pub fn all() -> &'static [Self] {
        &TABLE.cause
    }

    pub fn with_id(id: &str) -> Option<&'static Self> {
        Self::all().iter().find(|cause| cause.id == id)
    }

    /// The stable name, without the finer kind.
    pub fn name(&self) -> &str {
        self.id.split('/').next().unwrap_or_default()
    }

    pub fn is_from(&self, source: Source) -> bool {
        self.from.contains(&source)
    }

    pub fn is_symptom(&self) -> bool {
        self.is_from(Source::Fallback)
    }

    /// The pod never had a node.
    pub fn is_a_wait(&self) -> bool {
        ["unschedulable", "scheduling_gated", "no_scheduler"].contains(&self.name())
    }

    /// Whether a pod's status can show it.
    pub fn shows_in_pod(&self) -> bool {
        self.is_a_wait() || self.is_from(Source::Start) || self.is_from(Source::Run)
    }

    /// `line` is the evidence.
    pub fn advice(&self, facts: &Facts, line: &str) -> Advice {
        let facts = facts.with_derived(&self.given);
        let holds = |(fact, sign): (&String, &Sign)| {
            sign.regex().is_match(if fact == "line" { line } else { facts.get(fact).unwrap_or_default() })
        };
        let variant = self.variants.iter().find(|variant| variant.when.iter().all(holds));
        let words = variant.map_or(&self.words, |variant| &variant.words);
        let text = |field: fn(&Words) -> &Option<String>| {
            let text = field(words).as_ref().or(field(&self.words).as_ref())?;
            (!text.is_empty()).then(|| facts.fill(text))
        };
        let rivals = words.or.as_ref().or(self.words.or.as_ref()).into_iter().flatten();
        Advice {
            says: text(|words| &words.says).unwrap_or_default(),
            is_likely: words.likely.or(self.words.likely).unwrap_or(false),
            rivals: rivals.filter_map(|id| Self::with_id(id)).collect(),
            tell: text(|words| &words.tell),
            developer: text(|words| &words.developer),
            operator: text(|words| &words.operator),
        }
    }
}

impl Sign {
    pub fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| pattern(&format!("(?i){}", self.text)))
    }
}

impl Advice {
    /// What to change, and who can.
    pub fn remedy(&self) -> String {
        let advice = [("In .gitlab-ci.yml", &self.developer), ("For the cluster's operator", &self.operator)];
        advice.iter().filter_map(|(who, what)| Some(format!("{who}: {}", what.as_ref()?))).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_whole() {
        for cause in Cause::all() {
            let advice = cause.advice(&Facts::default(), "");
            assert!(!advice.says.is_empty() && !advice.remedy().is_empty(), "{} says too little", cause.id);
            assert_eq!(cause.sign.as_ref().map(Sign::regex).is_some(), !cause.from.is_empty(), "{}", cause.id);
            cause.variants.iter().flat_map(|variant| variant.when.values()).for_each(|sign| _ = sign.regex());
            for words in cause.variants.iter().map(|variant| &variant.words).chain([&cause.words]) {
                let rivals = words.or.iter().flatten().map(|id| Cause::with_id(id).expect(id));
                rivals.for_each(|rival| assert!(!rival.advice(&Facts::default(), "").says.is_empty()));
                let raises_a_variable = words.developer.as_ref().filter(|it| it.contains("raise `KUBERNETES_"));
                assert!(raises_a_variable.is_none_or(|it| it.contains("_overwrite_max_allowed")), "{}", cause.id);
            }
        }
    }

    #[test]
    fn a_developer_is_never_told_to_mend_the_helpers_image() {
        let mut facts = Facts::default();
        facts.set("container", "helper");
        for cause in Cause::all().iter().filter(|cause| ["cannot_pull", "out_of_memory"].contains(&cause.name())) {
            assert_eq!(cause.advice(&facts, "").developer, None, "{}", cause.id);
        }
    }
}
