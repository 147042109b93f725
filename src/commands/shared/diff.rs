//! The lines that a patch adds to a pod and takes from it. What stays as it was is never shown: it may be a secret.

use serde_json::Value;

pub fn diff(before: &Value, after: &Value) -> anyhow::Result<String> {
    if before == after {
        return Ok(String::new());
    }
    let as_yaml = |own: &Value, other: &Value| {
        anyhow::Ok(serde_saphyr::to_string(&only_in(own, other))?.replace(": {}\n", ":\n").replace(": []\n", ":\n"))
    };
    let before_text = as_yaml(before, after)?;
    let after_text = as_yaml(after, before)?;
    let lines = similar::TextDiff::from_lines(&before_text, &after_text);
    Ok(lines.iter_all_changes().map(|change| format!("{} {}", change.tag(), change.value())).collect())
}

/// `own`, less all that `other` has too.
fn only_in(own: &Value, other: &Value) -> Value {
    match (own, other) {
        (Value::Object(fields), Value::Object(_)) => {
            let differing = fields.iter().filter(|(key, value)| **value != other[key] && !value.is_null());
            differing.map(|(key, value)| (key.clone(), only_in(value, &other[key]))).collect()
        }
        // A patch that keeps a list's length has changed some of its items in place.
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => items
            .iter()
            .zip(others)
            .filter(|(item, other)| item != other)
            .map(|(item, other)| only_in(item, other))
            .collect(),
        (Value::Array(items), Value::Array(others)) => {
            items.iter().filter(|item| !others.contains(item)).cloned().collect()
        }
        _ => own.clone(),
    }
}
