//! The manager's environment variables. When it registers, they win over its configuration template.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::engine::text::json::{items, text};
use crate::files::template::UNKNOWN;

/// A value that could not be read is `UNKNOWN`.
pub type Environment = BTreeMap<String, String>;

/// Each of these keys of `[runners.kubernetes]` has a variable: its name in capitals, after `KUBERNETES_`.
const TEXTS: [&str; 18] = [
    "cpu_request",
    "cpu_limit",
    "memory_request",
    "memory_limit",
    "helper_cpu_request",
    "helper_cpu_limit",
    "helper_memory_request",
    "helper_memory_limit",
    "priority_class_name",
    "namespace",
    "service_account",
    "helper_image",
    "runtime_class_name",
    "namespace_overwrite_allowed",
    "service_account_overwrite_allowed",
    "node_selector_overwrite_allowed",
    "node_tolerations_overwrite_allowed",
    "pod_labels_overwrite_allowed",
];
const SWITCHES: [&str; 4] =
    ["namespace_per_job", "privileged", "helper_image_autoset_arch_and_os", "print_pod_warning_events"];
const MAPS: [&str; 2] = ["node_selector", "node_tolerations"];

/// Reads a list of names and values, as in a container's `env`. `namespace` is the manager's.
pub fn variables<'v>(list: &'v Value, namespace: &'v str) -> impl Iterator<Item = (String, String)> + 'v {
    items(list).map(move |variable| {
        let value = match variable.get("valueFrom") {
            Some(source) if source["fieldRef"]["fieldPath"] == "metadata.namespace" => namespace.to_owned(),
            Some(_) => UNKNOWN.to_owned(),
            None => scalar(&variable["value"]),
        };
        (text(&variable["name"]).to_owned(), value)
    })
}

/// Reads a map from names to values, as in a ConfigMap's `data`.
pub fn entries(map: &Value) -> impl Iterator<Item = (String, String)> {
    map.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), scalar(value)))
}

fn scalar(value: &Value) -> String {
    match value {
        Value::Null | Value::String(_) => text(value).to_owned(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        _ => UNKNOWN.to_owned(),
    }
}

/// Lays the variables over a `[[runners]]` entry.
pub fn apply(environment: &Environment, entry: &mut Value) {
    let variable =
        |key: &str| environment.get(&format!("KUBERNETES_{}", key.to_uppercase())).filter(|value| !value.is_empty());
    let mut section = json!({});
    for (key, value) in TEXTS.iter().filter_map(|key| Some((key, variable(key)?))) {
        section[key] = json!(value);
    }
    for (key, value) in SWITCHES.iter().filter_map(|key| Some((*key, variable(key)?))) {
        let is_on = value == "1" || value.eq_ignore_ascii_case("true");
        // The runner takes `false` for unset, except where its default is not simply false.
        if is_on || ["privileged", "print_pod_warning_events"].contains(&key) {
            section[key] = json!(is_on);
        }
    }
    for (key, value) in MAPS.iter().filter_map(|key| Some((key, variable(key)?))) {
        let pair = value.split_once(':').map_or(json!({UNKNOWN: UNKNOWN}), |(name, value)| json!({name: value}));
        section[key] = serde_json::from_str(value).ok().filter(Value::is_object).unwrap_or(pair);
    }
    if environment.get("RUNNER_EXECUTOR").is_some_and(|name| name == "kubernetes") || entry.get("kubernetes").is_some()
    {
        json_patch::merge(entry, &json!({"kubernetes": section}));
    }
    if let Some(executor) = environment.get("RUNNER_EXECUTOR").filter(|name| !name.is_empty()) {
        json_patch::merge(entry, &json!({"executor": executor}));
    }
    if let Some(variable) = environment.get("RUNNER_ENV").filter(|variable| !variable.is_empty()) {
        json_patch::merge(entry, &json!({"environment": [variable]}));
    }
}
