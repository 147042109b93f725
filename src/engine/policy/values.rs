//! Checks of single values, and of lists and maps of them.

use anyhow::{Context, Result, anyhow, ensure};

use super::error::{Problem, bad};
use super::file::{self, At, Word};
use super::syntax::{Label, Pattern, is_account_name, is_namespace};

const NOT_NAME: &str = "it must be a Kubernetes name: lower-case letters, digits and '-'";

pub fn account(name: &str) -> Result<String> {
    valid("service account", name, is_account_name(name), NOT_NAME)
}

pub fn account_pattern(text: &str) -> Result<Pattern> {
    pattern("service account", text, is_account_name, NOT_NAME)
}

pub fn namespace_pattern(text: &str) -> Result<Pattern> {
    pattern("namespace", text, is_namespace, NOT_NAME)
}

pub fn user_pattern(text: &str) -> Result<Pattern> {
    let is_printable = |name: &str| !name.is_empty() && !name.contains(char::is_control);
    pattern("user or group", text, is_printable, "it is empty or holds a control character")
}

pub fn label_pattern(key: &str, value: &str) -> Result<(String, Pattern)> {
    let label = Label::new(key, &value.replace('*', "x"));
    Ok((label.with_context(|| bad("podLabels entry", key))?.key, Pattern::new(value)))
}

fn pattern(what: &str, text: &str, is_valid: fn(&str) -> bool, flaw: &str) -> Result<Pattern> {
    valid(what, text, is_valid(&text.replace('*', "x")), flaw).map(|text| Pattern::new(&text))
}

pub fn valid(what: &str, text: &str, is_valid: bool, flaw: &str) -> Result<String> {
    ensure!(is_valid, "{}: {flaw}", bad(what, text));
    Ok(text.into())
}

pub fn non_empty<'a, T>(list: &'a At<Vec<T>>, key: &str) -> Result<&'a [T], Problem> {
    if list.value.is_empty() { Err(list.problem(anyhow!("{key} needs at least one entry"))) } else { Ok(&list.value) }
}

pub fn optional<T>(word: &Option<Word>, parser: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>, Problem> {
    word.as_ref().map(|word| word.parse(parser)).transpose()
}

pub fn each<T>(words: &Option<Vec<Word>>, parser: impl Fn(&str) -> Result<T>) -> Result<Vec<T>, Problem> {
    words.iter().flatten().map(|word| word.parse(&parser)).collect()
}

pub fn entries<T>(map: &Option<file::Entries>, parser: impl Fn(&str, &str) -> Result<T>) -> Result<Vec<T>, Problem> {
    map.iter().flatten().map(|(key, value)| value.parse(|value| parser(key, value))).collect()
}
