//! The table of causes, and how evidence is held against it.

use std::sync::{LazyLock, OnceLock};

use regex::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::engine::text::OneLine;

static TABLE: LazyLock<Table> = LazyLock::new(|| toml::from_str(include_str!("causes.toml")).expect("it is constant"));
static IMAGE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"image "([^"\s]+)""#));
static CONTAINER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:for container |in container |container not found \("|^container )"?([a-z0-9-]+)"#));
static REASONS: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(0/[0-9]+ nodes are available.*?)(?:\. |\.?"|\.?$)"#));

#[derive(Deserialize)]
struct Table {
    cause: Vec<Cause>,
}

/// The head of causes.toml describes the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cause {
    pub id: String,
    from: Vec<Source>,
    sign: String,
    pub says: String,
    #[serde(default)]
    likely: bool,
    pub developer: Option<String>,
    pub operator: Option<String>,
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

pub struct Diagnosis {
    pub cause: &'static Cause,
    pub is_sure: bool,
    pub details: Vec<String>,
}

impl Cause {
    pub fn all() -> &'static [Self] {
        &TABLE.cause
    }

    /// The stable name, without the finer kind.
    pub fn name(&self) -> &str {
        self.id.split('/').next().unwrap_or_default()
    }

    pub fn is_symptom(&self) -> bool {
        self.from.contains(&Source::Fallback)
    }

    /// What to change, and who can.
    pub fn remedy(&self) -> String {
        let advice = [("In .gitlab-ci.yml", &self.developer), ("For the cluster's operator", &self.operator)];
        advice.iter().filter_map(|(who, what)| Some(format!("{who}: {}", what.as_ref()?))).collect::<Vec<_>>().join(" ")
    }

    fn found_in(&'static self, source: Source, text: &str) -> Option<Diagnosis> {
        let found = self.compiled.get_or_init(|| pattern(&self.sign)).captures(text)?;
        let first = |pattern: &Regex| Some(pattern.captures(text)?.get(1)?.as_str());
        let mut details: Vec<String> =
            found.name("what").iter().flat_map(|what| what.as_str().split(". ")).map(str::to_owned).collect();
        // A script's output could say anything, and any of it may be a secret.
        if !matches!(source, Source::Script | Source::Transfer) && details.is_empty() {
            details.extend(first(&IMAGE).map(|image| format!("image {image}")));
            details.extend(first(&CONTAINER).map(|name| format!("container {name}")));
            details.extend(first(&REASONS).iter().flat_map(|reasons| reasons.split(", ")).map(str::to_owned));
        }
        let details = details.iter().take(12).map(|detail| OneLine(detail).to_string()).collect();
        Some(Diagnosis { cause: self, is_sure: !self.likely, details })
    }
}

/// The first cause whose sign is in one of the texts. Of several texts, the last counts.
pub fn diagnose(source: Source, texts: &[impl AsRef<str>]) -> Option<Diagnosis> {
    // Tools that wrap an error escape its quotes.
    let texts: Vec<String> = texts.iter().rev().map(|text| text.as_ref().replace('\\', "")).collect();
    let mut causes = Cause::all().iter().filter(|cause| cause.from.contains(&source));
    causes.find_map(|cause| texts.iter().find_map(|text| cause.found_in(source, text)))
}

impl Diagnosis {
    pub fn into_likely(self) -> Self {
        Self { is_sure: false, ..self }
    }
}

/// Unicode's word characters would make each compiled sign a hundred times larger.
fn pattern(text: &str) -> Regex {
    let ascii = text.replace(r"\w", "[0-9A-Za-z_]").replace(r"\b", r"(?-u:\b)");
    RegexBuilder::new(&ascii).case_insensitive(true).build().expect("it is constant")
}
