//! Strings that someone else chose, made safe to print.

use std::fmt::{self, Display, Write};

/// The longest name that Kubernetes allows.
const CLIP_BYTES: usize = 253;

/// Bounds a string that a pod's author chose.
pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(CLIP_BYTES)]
}

/// Prints outside text on one bounded line. The API server drops a warning that holds a control
/// character, and a terminal would obey it.
pub struct OneLine<'a>(pub &'a str);

impl Display for OneLine<'_> {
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
    fn it_has_no_control_characters_and_is_bounded() {
        assert_eq!(OneLine("a\n\u{1b}[0m\"é").to_string(), "a\\n\\u{1b}[0m\"é");
        assert_eq!(OneLine(&"é".repeat(500)).to_string(), "é".repeat(126) + "...");
    }
}
