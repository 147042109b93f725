//! Why a policy was refused, and where.

use anyhow::{Error, anyhow};

use super::syntax::Label;
use crate::engine::text::OneLine;

pub const LABEL_WORD: &str = "at most 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit";

pub struct Problem {
    pub line: u64,
    pub cause: Error,
}

impl Problem {
    pub fn in_file(self, source: &str) -> Error {
        anyhow!("{source}:{}: {:#}", self.line.max(1), self.cause)
    }
}

/// The context of a value's error.
pub fn bad(what: &str, text: &str) -> String {
    format!("bad {what} \"{}\"", OneLine(text))
}

/// Suggests the word that was probably meant.
pub fn unknown(what: &str, found: &str, known: &[&str]) -> Error {
    let likeness = |candidate: &str| strsim::jaro_winkler(&found.to_lowercase(), &candidate.to_lowercase());
    let hint = match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean \"{nearest}\"?"),
        _ => format!("expected one of {}", known.join(", ")),
    };
    anyhow!("unknown {what} \"{}\"; {hint}", OneLine(found))
}

pub fn contradiction(selector: &Label, label: &Label) -> Error {
    anyhow!("the selector {selector} contradicts nodes.label {label}")
}
