//! Checks of single values, and of lists and maps of them.

use super::error::{Invalid, Problem, ValueError};
use super::file::{self, At, Word};
use super::syntax::{Label, Pattern, is_account_name, is_namespace};

pub fn account(name: &str) -> Result<String, Invalid> {
    valid("service account", name, is_account_name(name), ValueError::NotName)
}

pub fn account_pattern(text: &str) -> Result<Pattern, Invalid> {
    pattern("service account", text, is_account_name, ValueError::NotName)
}

pub fn namespace_pattern(text: &str) -> Result<Pattern, Invalid> {
    pattern("namespace", text, is_namespace, ValueError::NotName)
}

pub fn user_pattern(text: &str) -> Result<Pattern, Invalid> {
    pattern(
        "user or group",
        text,
        |name| !name.is_empty() && !name.contains(char::is_control),
        ValueError::NotPrintable,
    )
}

pub fn label_pattern(key: &str, value: &str) -> Result<(String, Pattern), Invalid> {
    let label = Label::new(key, &value.replace('*', "x"));
    Ok((label.map_err(|flaw| Invalid::Bad("podLabels entry", key.into(), flaw))?.key, Pattern::new(value)))
}

fn pattern(what: &'static str, text: &str, is_valid: fn(&str) -> bool, flaw: ValueError) -> Result<Pattern, Invalid> {
    valid(what, text, is_valid(&text.replace('*', "x")), flaw).map(|text| Pattern::new(&text))
}

pub fn valid(what: &'static str, text: &str, is_valid: bool, flaw: ValueError) -> Result<String, Invalid> {
    if is_valid { Ok(text.into()) } else { Err(Invalid::Bad(what, text.into(), flaw)) }
}

pub fn non_empty<'a, T>(list: &'a At<Vec<T>>, key: &'static str) -> Result<&'a [T], Problem> {
    if list.value.is_empty() { Err(list.problem(Invalid::NoEntry(key))) } else { Ok(&list.value) }
}

pub fn optional<T>(word: &Option<Word>, parser: impl FnOnce(&str) -> Result<T, Invalid>) -> Result<Option<T>, Problem> {
    word.as_ref().map(|word| word.parse(parser)).transpose()
}

pub fn each<T>(words: &Option<Vec<Word>>, parser: impl Fn(&str) -> Result<T, Invalid>) -> Result<Vec<T>, Problem> {
    words.iter().flatten().map(|word| word.parse(&parser)).collect()
}

pub fn entries<T>(
    map: &Option<file::Entries>,
    parser: impl Fn(&str, &str) -> Result<T, Invalid>,
) -> Result<Vec<T>, Problem> {
    map.iter().flatten().map(|(key, value)| value.parse(|value| parser(key, value))).collect()
}
