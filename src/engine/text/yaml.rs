//! YAML, read as leniently as kubectl reads it.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use serde_saphyr::{DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Options, RenderOptions, UserMessageFormatter};

use super::OneLine;

/// The size of a file is limited already, so only what aliases and nesting can multiply is limited here.
pub fn options() -> Options {
    let budget = serde_saphyr::budget! {
        max_documents: usize::MAX,
        max_events: usize::MAX,
        max_nodes: usize::MAX,
        max_aliases: usize::MAX,
        max_merge_keys: usize::MAX,
        max_total_comment_bytes: usize::MAX,
        max_recorded_anchor_events: 200_000,
        max_depth: 120,
        enforce_alias_anchor_ratio: false,
    };
    serde_saphyr::options! {
        budget: budget,
        emit_comments: false,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    }
}

/// Rendered charts repeat keys, and file modes are written in octal.
pub fn lenient() -> Options {
    let mut options = options();
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.legacy_octal_numbers = true;
    options
}

pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Error> {
    serde_saphyr::from_multiple_with_options(text, lenient())
}

/// Text that was copied from a web page has no-break spaces in its indentation and around its punctuation.
pub fn with_plain_spaces(text: &str) -> Cow<'_, str> {
    static MISPLACED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^[ -]*\xA0[ \xA0-]*|[:,=]\xA0+|\xA0+=\xA0*").expect("it is constant"));
    MISPLACED.replace_all(text, |found: &Captures<'_>| found[0].replace('\u{a0}', " "))
}

/// What is wrong, without the line itself, which may hold a secret.
pub fn cause(error: &Error) -> String {
    // An error that is passed on as text gains the place of each enclosing value. The first is where it arose.
    static PLACES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"( at line \d+, column \d+)( at line \d+, column \d+)+$").expect("it is constant")
    });
    let rendered = error.without_snippet().render_with_options(RenderOptions::new(&UserMessageFormatter));
    OneLine(&PLACES.replace(&rendered, "$1")).to_string()
}
