//! Bytes to text.

use std::borrow::Cow;

#[derive(Debug, thiserror::Error)]
#[error("it is not UTF-8, or UTF-16 with a byte order mark; save it as UTF-8")]
pub struct NotText;

pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { Err(NotText) } else { Ok(text) }
}
