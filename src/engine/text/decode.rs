//! Bytes to text.

use std::borrow::Cow;

pub fn decode(bytes: &[u8]) -> anyhow::Result<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    anyhow::ensure!(!is_malformed, "it is not UTF-8, or UTF-16 with a byte order mark; save it as UTF-8");
    Ok(text)
}
