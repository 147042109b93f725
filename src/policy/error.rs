//! Why a policy was refused, and where.

use crate::text::Inert;

/// A refused policy, printed as `file:line: cause`.
#[derive(Debug, thiserror::Error)]
#[error("{file}:{line}: {cause}")]
pub struct PolicyError {
    file: String,
    line: u64,
    cause: String,
}

#[derive(Debug)]
pub(super) struct Problem {
    pub line: u64,
    pub cause: String,
}

impl Problem {
    pub fn in_file(self, file: &str) -> PolicyError {
        PolicyError { file: file.to_owned(), line: self.line.max(1), cause: self.cause }
    }
}

/// Says that `found` is not one of `known`, and suggests the one that was probably meant.
pub(super) fn unknown(what: &str, found: &str, known: &[&str]) -> String {
    let likeness = |candidate: &str| strsim::jaro_winkler(&found.to_lowercase(), &candidate.to_lowercase());
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let hint = match nearest {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean \"{nearest}\"?"),
        _ => format!("expected one of {}", known.join(", ")),
    };
    format!("unknown {what} \"{}\"; {hint}", Inert(found))
}
