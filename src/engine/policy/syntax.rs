//! Taints, labels, names and wildcards, held to the API server's own rules.

use std::fmt::{self, Display};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use strum::{AsRefStr, IntoStaticStr, VariantArray};
use wildmatch::WildMatchPattern;

use super::error::{LABEL_WORD, bad, unknown};
use crate::engine::text::OneLine;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, AsRefStr, IntoStaticStr, VariantArray)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{key}={value}")]
pub struct Label {
    pub key: String,
    pub value: String,
}

/// Text in which `*` stands for any run of characters.
#[derive(Clone, Debug, PartialEq, derive_more::AsRef)]
pub struct Pattern {
    #[as_ref(str)]
    text: Arc<str>,
    // NUL takes the place of `?`, which is an ordinary character in a user's name.
    wildcard: Option<Arc<WildMatchPattern<'*', '\0'>>>,
}

impl Effect {
    pub fn parse(text: &str) -> Result<Self> {
        choice("effect", text, Self::VARIANTS)
    }
}

impl Taint {
    /// In a toleration, this stands for every value. No taint can have it.
    pub const ANY_VALUE: &str = "*";

    /// Like a taint, or else `key=*:Effect`.
    pub fn parse_toleration(text: &str) -> Result<Self> {
        let Some((key, rest)) = text.split_once('=') else { return Self::parse(text) };
        match rest.trim_start().strip_prefix(Self::ANY_VALUE).filter(|effect| effect.trim_start().starts_with(':')) {
            Some(effect) => Ok(Self { value: Self::ANY_VALUE.into(), ..Self::parse(&[key, effect].concat())? }),
            None => Self::parse(text),
        }
    }

    pub fn is_for_any_value(&self) -> bool {
        self.value == Self::ANY_VALUE
    }

    /// Whether a toleration that is spelled like this tolerates the other.
    pub fn covers(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect && (self.is_for_any_value() || self.value == other.value)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let parts = || {
            let (pair, effect) = text.rsplit_once(':').context("write key=value:Effect or key:Effect")?;
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            anyhow::Ok((Label::new(key, value)?, Effect::parse(effect.trim())?))
        };
        let (Label { key, value }, effect) = parts().with_context(|| bad("taint", text))?;
        Ok(Self { key, value, effect })
    }

    /// What a pool reserves: the key and the value, whatever the effect.
    pub fn pair(&self) -> (&str, &str) {
        (&self.key, &self.value)
    }
}

impl Label {
    /// Makes a label of a key and a value that are known to be valid.
    pub fn of(key: &str, value: &str) -> Self {
        Self { key: key.into(), value: value.into() }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let pair = text.split_once('=').context("write key=value");
        pair.and_then(|(key, value)| Self::new(key, value)).with_context(|| bad("label", text))
    }

    pub fn new(key: &str, value: &str) -> Result<Self> {
        let (key, value) = (key.trim(), value.trim());
        let key_is_valid = match key.split_once('/') {
            Some((prefix, name)) => is_account_name(prefix) && is_label_word(name),
            None => is_label_word(key),
        };
        ensure!(key_is_valid, "the key \"{}\" must be an optional domain and /, then {LABEL_WORD}", OneLine(key));
        ensure!(value.is_empty() || is_label_word(value), "the value \"{}\" must be {LABEL_WORD}", OneLine(value));
        Ok(Self::of(key, value))
    }
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), wildcard: text.contains('*').then(|| Arc::new(WildMatchPattern::new(text))) }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, candidate: &str) -> bool {
        self.wildcard.as_ref().map_or_else(|| *self.text == *candidate, |wildcard| wildcard.matches(candidate))
    }

    /// Whether some text matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        match self.fixed_ends().zip(other.fixed_ends()) {
            Some(((start, end), (its_start, its_end))) => {
                (start.starts_with(its_start) || its_start.starts_with(start))
                    && (end.ends_with(its_end) || its_end.ends_with(end))
            }
            None => self.matches(&other.text) || other.matches(&self.text),
        }
    }

    /// What comes before the first `*`, and after the last.
    fn fixed_ends(&self) -> Option<(&str, &str)> {
        Some((self.text.split_once('*')?.0, self.text.rsplit_once('*')?.1))
    }

    pub fn any_matches(patterns: &[Self], candidate: &str) -> bool {
        patterns.iter().any(|pattern| pattern.matches(candidate))
    }
}

impl Display for Taint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(out, "{}{equals}{}:{}", self.key, self.value, self.effect.as_ref())
    }
}

/// Picks one of a closed set of words, in any letter case.
pub fn choice<T: Copy + Into<&'static str>>(what: &str, text: &str, options: &[T]) -> Result<T> {
    let found = options.iter().copied().find(|option| (*option).into().eq_ignore_ascii_case(text));
    found.ok_or_else(|| unknown(what, text, &Vec::from_iter(options.iter().map(|option| (*option).into()))))
}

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
