//! Text from outside: files as editors save them, and strings that must stay inert when printed.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// A file that is not text in any encoding that we read.
#[derive(Debug, thiserror::Error)]
#[error("is not UTF-8 or UTF-16 text; save it as UTF-8")]
pub struct NotText {
    pub line: u64,
}

/// Decodes UTF-8 or UTF-16, with or without a byte order mark. No-break spaces, which come with text
/// pasted from a web page, become spaces.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or(match bytes {
        [1..=255, 0, ..] => (UTF_16LE, 0),
        [0, 1..=255, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    });
    match encoding.decode_without_bom_handling(&bytes[mark..]) {
        (text, false) if text.contains('\u{a0}') => Ok(text.replace('\u{a0}', " ").into()),
        (text, false) => Ok(text),
        (text, true) => {
            let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
            Err(NotText { line: before.matches('\n').count() as u64 + 1 })
        }
    }
}

/// The longest name that Kubernetes allows.
const CLIP_BYTES: usize = 253;

/// Bounds a string that a pod's author chose.
pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(CLIP_BYTES)]
}

/// Prints outside text on one bounded line. The API server drops a warning that holds a control
/// character, and a terminal would obey it.
pub struct Inert<'a>(pub &'a str);

impl Display for Inert<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = clip(self.0);
        for character in shown.chars() {
            match character {
                '"' | '\'' | '\\' => out.write_char(character)?,
                _ => write!(out, "{}", character.escape_debug())?,
            }
        }
        if shown.len() < self.0.len() { out.write_str("...") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inert_text_has_no_control_characters_and_is_bounded() {
        assert_eq!(Inert("a\n\u{1b}[0m\"é").to_string(), "a\\n\\u{1b}[0m\"é");
        assert_eq!(Inert(&"é".repeat(500)).to_string(), "é".repeat(126) + "...");
    }

    #[test]
    fn a_bad_byte_is_located() {
        assert_eq!(decode(b"a\nb\n\xe9").unwrap_err().line, 3);
    }
}
