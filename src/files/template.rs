//! Reads through a Go template without running it. Lines keep their numbers.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// Stands in for what cannot be known. TOML and YAML take it as a key, as a bare value and inside a string.
pub const UNKNOWN: &str = "9090909090";

static ACTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)\{\{-?\s*(/\*.*?\*/|.*?)\s*-?\}\}|\$\{[^}\n]*\}|\$\([A-Z_]+\)").expect("it is constant")
});
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""[^"]*"|[^\s"]+"#).expect("it is constant"));

/// Which branch to take where the condition cannot be known.
#[derive(Clone, Copy, PartialEq)]
pub enum Branch {
    First,
    Else,
    Neither,
}

struct Block {
    is_open: bool,
    is_taken: bool,
    is_guessed: bool,
}

/// `context` holds `Release` and `Values`, as far as they are known.
pub fn flatten(template: &str, context: &Value, guess: Branch) -> String {
    let (mut text, mut blocks, mut end) = (String::new(), Vec::<Block>::new(), 0);
    let lines_of = |part: &str| "\n".repeat(part.matches('\n').count());
    for found in ACTION.captures_iter(template) {
        let (whole, is_open) = (found.get_match(), blocks.iter().all(|block| block.is_open));
        let before = &template[end..whole.start()];
        text += &if is_open { before.to_owned() } else { lines_of(before) };
        let action = found.get(1).map_or("?", |action| action.as_str());
        let (keyword, rest) = action.split_once(char::is_whitespace).unwrap_or((action, ""));
        match (keyword, blocks.last_mut()) {
            ("if" | "with" | "range" | "define" | "block", _) => {
                let holds = (keyword == "if").then(|| truth(rest, context)).flatten();
                let is_open = holds.unwrap_or(guess == Branch::First);
                blocks.push(Block { is_open, is_taken: is_open, is_guessed: holds.is_none() });
            }
            ("else", Some(block)) => {
                let holds = rest.strip_prefix("if").map_or(Some(true), |condition| truth(condition, context));
                block.is_guessed |= holds.is_none();
                block.is_open = !block.is_taken
                    && holds.unwrap_or(guess == Branch::First)
                    && !(block.is_guessed && guess == Branch::Neither);
                block.is_taken |= block.is_open;
            }
            ("end", _) => drop(blocks.pop()),
            _ if !is_open || action.starts_with("/*") || action.contains(":=") => {}
            _ => text += &printed(action, context).unwrap_or_else(|| UNKNOWN.into()),
        }
        text += &lines_of(whole.as_str());
        end = whole.end();
    }
    text + &template[end..]
}

fn truth(condition: &str, context: &Value) -> Option<bool> {
    let is_set = |value: Value| !matches!(value.to_string().as_str(), "false" | "0" | r#""""# | "[]" | "{}");
    match words(condition)[..] {
        [operand] => value(operand, context).map(is_set),
        ["not", operand] => value(operand, context).map(|value| !is_set(value)),
        [test @ ("eq" | "ne"), left, right] => {
            Some((value(left, context)? == value(right, context)?) == (test == "eq"))
        }
        _ => None,
    }
}

fn printed(pipeline: &str, context: &Value) -> Option<String> {
    let (words, is_quoted) = match &words(pipeline)[..] {
        [words @ .., "|", "quote"] | ["quote", words @ ..] => (words.to_vec(), true),
        words => (words.to_vec(), false),
    };
    let found = match words[..] {
        [operand] => value(operand, context),
        ["default", fallback, operand] | [operand, "|", "default", fallback] if operand.starts_with(".Values.") => {
            value(operand, context).filter(|found| found != "").or_else(|| value(fallback, context))
        }
        _ => None,
    };
    match found? {
        Value::String(text) if text.contains(['\n', '{']) => None,
        Value::String(text) if !is_quoted => Some(text),
        scalar @ (Value::String(_) | Value::Bool(_) | Value::Number(_)) => Some(scalar.to_string()),
        _ => None,
    }
}

fn words(action: &str) -> Vec<&str> {
    WORD.find_iter(action).map(|word| word.as_str()).collect()
}

fn value(operand: &str, context: &Value) -> Option<Value> {
    let by_path = || {
        context.pointer(&operand.trim_start_matches('$').replace('.', "/")).filter(|_| operand.contains('.')).cloned()
    };
    serde_json::from_str(operand).ok().or_else(by_path).filter(|value| !value.is_null())
}
