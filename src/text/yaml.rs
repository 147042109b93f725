//! YAML, read as leniently as kubectl reads it.

use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, RenderOptions, UserMessageFormatter};

use super::OneLine;

pub fn documents(text: &str) -> Result<Vec<Value>, Error> {
    // Rendered charts repeat keys, and hold thousands of documents and deeply nested schemas.
    let budget = serde_saphyr::budget! {
        max_documents: 100_000,
        max_depth: 120,
        max_nodes: 5_000_000,
        max_events: 10_000_000,
        enforce_alias_anchor_ratio: false,
    };
    serde_saphyr::from_multiple_with_options(
        text,
        serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, budget: budget },
    )
}

/// What is wrong, without the line itself, which may hold a secret.
pub fn cause(error: &Error) -> String {
    OneLine(&error.without_snippet().render_with_options(RenderOptions::new(&UserMessageFormatter))).to_string()
}
