//! Drops a review's variables and managed fields before it is parsed.
//!
//! They are most of a job's review, and nothing reads them. serde_json would check their every token;
//! finding only where they end takes a fraction of that time.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use memchr::{memchr_iter, memchr2_iter, memrchr};

/// In JSON a quote after a letter ends a string, so these match only keys, whatever the strings hold.
const UNREAD_ARRAYS: [&[u8]; 2] = [br#""env":["#, br#""managedFields":["#];
/// A bracket costs more here than in the parser, so after this many the rest is left to it.
const MAX_BRACKETS: usize = 1000;

/// Empties those arrays in place. One that is spaced otherwise, or never ends, is left to the parser.
pub fn cut(json: &mut Vec<u8>) {
    let (mut written, mut read, mut brackets_left) = (0, 0, MAX_BRACKETS);
    while let Some(start) = first_unread_item(&json[read..])
        && let Some(length) = length_of_items(&json[read + start..], &mut brackets_left)
    {
        json.copy_within(read..read + start, written);
        written += start;
        read += start + length;
    }
    json.drain(written..read);
}

fn first_unread_item(json: &[u8]) -> Option<usize> {
    static ARRAY_FIELD: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(br#"":["#));
    let mut starts = ARRAY_FIELD.find_iter(json).map(|found| found + ARRAY_FIELD.needle().len());
    starts.find(|start| UNREAD_ARRAYS.iter().any(|opening| json[..*start].ends_with(opening)))
}

/// The distance to the bracket that closes an open array.
fn length_of_items(json: &[u8], brackets_left: &mut usize) -> Option<usize> {
    let (mut depth, mut in_string, mut previous) = (1_usize, false, 0);
    memchr2_iter(b'[', b']', json).take(*brackets_left).find(|&bracket| {
        *brackets_left -= 1;
        in_string = ends_in_string(&json[previous..bracket], in_string);
        previous = bracket;
        if !in_string {
            depth = if json[bracket] == b'[' { depth + 1 } else { depth - 1 };
        }
        depth == 0
    })
}

fn ends_in_string(json: &[u8], starts_in_string: bool) -> bool {
    let has_odd_quotes = |text: &[u8]| memchr_iter(b'"', text).count() % 2 == 1;
    let Some(last) = memrchr(b'\\', json) else { return starts_in_string != has_odd_quotes(json) };
    // Only strings have backslashes, so the count can start after the last escape.
    let backslashes = json[..=last].iter().rev().take_while(|byte| **byte == b'\\').count();
    !has_odd_quotes(json.get(last + 1 + backslashes % 2..).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::{Value, json};

    use super::*;

    /// Made of everything that could be mistaken for structure.
    fn text(rng: &mut Rng) -> String {
        let pieces =
            ["[", "]", "\"", "\\", ":", ",", "{", "}", "env", "\"env\":[", "\n", "é", "a long run of plain text"];
        (0..rng.usize(..6)).map(|_| rng.choice(pieces).unwrap()).collect()
    }

    fn value(rng: &mut Rng, depth: usize) -> Value {
        let key = |rng: &mut Rng| match rng.bool() {
            true => rng.choice(["env", "managedFields", "envFrom"]).unwrap().to_owned(),
            false => text(rng),
        };
        match rng.usize(if depth == 0 { 0..2 } else { 1..6 }) {
            0 => Value::Null,
            1 => text(rng).into(),
            2 | 3 => (0..rng.usize(..4)).map(|_| value(rng, depth - 1)).collect(),
            _ => Value::Object((0..rng.usize(..4)).map(|_| (key(rng), value(rng, depth - 1))).collect()),
        }
    }

    fn emptied(value: Value) -> Value {
        let field = |(key, value): (String, Value)| {
            // A key with a quote in it is no field that anyone reads.
            let is_cut = value.is_array() && matches!(key.rsplit('"').next(), Some("env" | "managedFields"));
            (key, if is_cut { Value::Array(Vec::new()) } else { emptied(value) })
        };
        match value {
            Value::Array(items) => items.into_iter().map(emptied).collect(),
            Value::Object(fields) => Value::Object(fields.into_iter().map(field).collect()),
            other => other,
        }
    }

    #[test]
    fn only_the_two_arrays_are_lost_whatever_the_strings_hold() {
        let (mut rng, mut shortened) = (Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let whole = value(&mut rng, 5);
            let mut json = whole.to_string().into_bytes();
            cut(&mut json);
            shortened += usize::from(json.len() < whole.to_string().len());
            assert_eq!(serde_json::from_slice::<Value>(&json).unwrap(), emptied(whole.clone()), "{whole}");
        }
        assert!(shortened > 3000, "only {shortened} samples had anything to cut");
    }

    #[test]
    fn the_search_stops_after_a_fixed_number_of_brackets() {
        let container = json!({"env": ["[".repeat(MAX_BRACKETS / 2)]});
        let mut json = json!([container, container, container]).to_string().into_bytes();
        cut(&mut json);
        assert_eq!(serde_json::from_slice::<Value>(&json).unwrap(), json!([{"env": []}, container, container]));
    }

    #[test]
    fn a_document_that_ends_early_stays_broken() {
        let whole = br#"{"env":["a\\","]\"",[1]],"spec":{"managedFields":[{"k:{\"a\":[]}":{}}]}}"#;
        for length in 0..whole.len() {
            let mut json = whole[..length].to_vec();
            cut(&mut json);
            assert!(serde_json::from_slice::<Value>(&json).is_err_and(|error| error.is_eof()), "{length}");
        }
    }
}
