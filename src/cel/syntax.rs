//! CEL's syntax. Policy text enters an expression only through [`string`].

use std::collections::BTreeSet;
use std::fmt::Write;

use crate::policy::Pattern;

pub const TRUE: &str = "true";
pub const FALSE: &str = "false";

pub fn string(text: &str) -> String {
    let mut literal = String::from('"');
    for character in text.chars() {
        // Writing to a String cannot fail.
        let _ = match character {
            '"' | '\\' => write!(literal, "\\{character}"),
            ' '..='~' => write!(literal, "{character}"),
            _ => write!(literal, "\\U{:08x}", u32::from(character)),
        };
    }
    literal + "\""
}

/// `subject in [...]`, which the API server compiles into one hash lookup.
pub fn is_in<T: AsRef<str>>(subject: &str, items: impl IntoIterator<Item = T>) -> String {
    let literals: Vec<String> =
        items.into_iter().map(|item| string(item.as_ref())).collect::<BTreeSet<_>>().into_iter().collect();
    match &literals[..] {
        [] => FALSE.to_owned(),
        [only] => format!("{subject} == {only}"),
        _ => format!("{subject} in [{}]", literals.join(", ")),
    }
}

/// Whether `subject` matches one of the patterns, with `star` as the regular expression for `*`.
pub fn glob(subject: &str, patterns: &[&str], star: &str) -> String {
    let (wild, exact): (Vec<&str>, Vec<&str>) = patterns.iter().partition(|pattern| pattern.contains('*'));
    let regex = |pattern: &&str| pattern.split('*').map(regex_literal).collect::<Vec<_>>().join(star);
    let regexes: Vec<String> = wild.iter().map(regex).collect::<BTreeSet<_>>().into_iter().collect();
    let matches =
        (!wild.is_empty()).then(|| format!("{subject}.matches({})", string(&format!("^(?:{})$", regexes.join("|")))));
    any([is_in(subject, exact)].into_iter().chain(matches))
}

pub fn matches_any(subject: &str, patterns: &[Pattern]) -> String {
    let patterns: Vec<&str> = patterns.iter().map(Pattern::as_str).collect();
    if patterns.contains(&"*") { TRUE.to_owned() } else { glob(subject, &patterns, "(?s:.*)") }
}

fn regex_literal(text: &str) -> String {
    text.chars().flat_map(|each| r"\.+?()[]{}|^$".contains(each).then_some('\\').into_iter().chain([each])).collect()
}

pub fn any(parts: impl IntoIterator<Item = String>) -> String {
    join(parts, " || ", FALSE, TRUE)
}

pub fn all(parts: impl IntoIterator<Item = String>) -> String {
    join(parts, " && ", TRUE, FALSE)
}

fn join(parts: impl IntoIterator<Item = String>, operator: &str, neutral: &str, decisive: &str) -> String {
    let mut parts: Vec<String> = parts.into_iter().filter(|part| part != neutral).collect();
    parts.dedup();
    match &parts[..] {
        _ if parts.iter().any(|part| part == decisive) => decisive.to_owned(),
        [] => neutral.to_owned(),
        [only] => only.clone(),
        _ => format!("({})", parts.join(operator)),
    }
}

pub fn not(expression: String) -> String {
    match expression.as_str() {
        TRUE => FALSE.to_owned(),
        FALSE => TRUE.to_owned(),
        _ => format!("!({expression})"),
    }
}

pub fn choose(condition: String, then: String, otherwise: String) -> String {
    match condition.as_str() {
        TRUE => then,
        FALSE => otherwise,
        _ if then == otherwise => then,
        _ => format!("({condition} ? {then} : {otherwise})"),
    }
}

pub fn exists(list: &str, item: &str, test: String) -> String {
    if test == FALSE { test } else { format!("{list}.exists({item}, {test})") }
}

/// Names a value inside `body`. Match conditions have no variables, but a one-item list does the same.
pub fn bind(name: &str, value: &str, body: String) -> String {
    if body == TRUE { body } else { exists(&format!("[{value}]"), name, body) }
}
