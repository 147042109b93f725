//! Taints, labels, names and wildcards, held to the API server's own rules.

use std::fmt::{self, Display};

use serde::Serialize;
use wildmatch::WildMatchPattern;

use super::error::unknown;
use crate::text::Inert;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub key: String,
    pub value: String,
}

/// Text in which `*` stands for any run of characters.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    // NUL takes the place of `?`, which is an ordinary character in a user's name.
    wildcard: Option<WildMatchPattern<'*', '\0'>>,
}

impl Effect {
    pub const ALL: [Self; 3] = [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        choice("effect", text, &Self::ALL.map(|effect| (effect.as_str(), effect)))
    }
}

impl Taint {
    pub fn parse(text: &str) -> Result<Self, String> {
        let bad = |why: String| format!("bad taint \"{}\": {why}", Inert(text));
        let (pair, effect) = text.rsplit_once(':').ok_or_else(|| bad("write key=value:Effect or key:Effect".into()))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let Label { key, value } = Label::new(key, value).map_err(bad)?;
        Ok(Self { key, value, effect: Effect::parse(effect.trim()).map_err(bad)? })
    }
}

impl Label {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parsed =
            text.split_once('=').ok_or("write key=value".into()).and_then(|(key, value)| Self::new(key, value));
        parsed.map_err(|why| format!("bad label \"{}\": {why}", Inert(text)))
    }

    pub fn new(key: &str, value: &str) -> Result<Self, String> {
        let (key, value) = (key.trim(), value.trim());
        let key_is_valid = match key.split_once('/') {
            Some((prefix, name)) => is_account_name(prefix) && is_label_word(name),
            None => is_label_word(key),
        };
        if !key_is_valid {
            return Err(format!("the key \"{}\" must be an optional domain and /, then {LABEL_WORD}", Inert(key)));
        }
        if !value.is_empty() && !is_label_word(value) {
            return Err(format!("the value \"{}\" must be {LABEL_WORD}", Inert(value)));
        }
        Ok(Self { key: key.to_owned(), value: value.to_owned() })
    }
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self { text: text.to_owned(), wildcard: text.contains('*').then(|| WildMatchPattern::new(text)) }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, candidate: &str) -> bool {
        self.wildcard.as_ref().map_or_else(|| self.text == candidate, |wildcard| wildcard.matches(candidate))
    }

    pub fn any_matches(patterns: &[Self], candidate: &str) -> bool {
        patterns.iter().any(|pattern| pattern.matches(candidate))
    }
}

impl Display for Taint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(out, "{}{equals}{}:{}", self.key, self.value, self.effect.as_str())
    }
}

impl Display for Label {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}={}", self.key, self.value)
    }
}

/// Picks one of a closed set of words, in any letter case.
pub fn choice<T: Copy>(what: &str, text: &str, options: &[(&str, T)]) -> Result<T, String> {
    let found = options.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let words: Vec<&str> = options.iter().map(|(word, _)| *word).collect();
        unknown(what, text, &words)
    })
}

pub const LABEL_WORD: &str = "at most 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit";

pub fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// An RFC 1123 label.
pub fn is_namespace(text: &str) -> bool {
    text.len() <= 63 && is_word(text, is_lower_or_digit, b"-")
}

/// An RFC 1123 subdomain.
pub fn is_account_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, is_lower_or_digit, b"-"))
}

fn is_lower_or_digit(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

fn is_word(text: &str, anywhere: fn(&u8) -> bool, inside: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(anywhere)
        && bytes.last().is_some_and(anywhere)
        && bytes.iter().all(|byte| anywhere(byte) || inside.contains(byte))
}
