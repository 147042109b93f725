//! The `pod_spec` patches, which the runner applies last.

use serde::Deserialize;
use serde_json::{Value, json};

use super::executor::{Executor, Feature};
use crate::engine::pod::{OwnedPod, outline};
use crate::engine::text::json::{items, text};
use crate::engine::text::yaml;
use crate::files::template::UNKNOWN;

/// The lists of a pod's spec that a strategic patch merges, and the field that identifies an item. It replaces others.
const MERGE_KEYS: [(&str, &str); 12] = [
    ("containers", "name"),
    ("initContainers", "name"),
    ("env", "name"),
    ("volumes", "name"),
    ("imagePullSecrets", "name"),
    ("schedulingGates", "name"),
    ("resourceClaims", "name"),
    ("volumeMounts", "mountPath"),
    ("volumeDevices", "devicePath"),
    ("ports", "containerPort"),
    ("hostAliases", "ip"),
    ("topologySpreadConstraints", "topologyKey"),
];

impl Executor {
    /// With each patch that can be known.
    pub(super) fn patched_spec(&self) -> Value {
        let patches = items(&self.section["pod_spec"]).filter(|_| self.has(Feature::PodSpec));
        patches.fold(self.spec(), |spec, patch| applied(&spec, patch).unwrap_or(spec))
    }

    /// Without the feature flag, a job's own variables decide whether the patches apply.
    pub(super) fn are_patches_known(&self) -> bool {
        let patched = items(&self.section["pod_spec"]).try_fold(self.spec(), |spec, patch| applied(&spec, patch));
        patched.is_some_and(|spec| self.has(Feature::PodSpec) || decisive(&spec) == decisive(&self.spec()))
    }
}

/// `None` for a patch that is in another file, that does not apply, or that puts a placeholder where it matters.
fn applied(spec: &Value, patch: &Value) -> Option<Value> {
    let change: Value = yaml::documents(text(&patch["patch"])).ok()?.pop()?;
    let mut spec = spec.clone();
    match text(&patch["patch_type"]) {
        "json" => json_patch::patch(&mut spec, &json_patch::Patch::deserialize(&change).ok()?).ok()?,
        "merge" => json_patch::merge(&mut spec, &change),
        _ if has_directive(&change) => return None,
        _ => merge_strategically(&mut spec, &change),
    }
    decisive(&spec).is_some_and(|parts| !parts.to_string().contains(UNKNOWN)).then_some(spec)
}

/// k8s-openapi's `DeepMerge` follows server-side apply, which replaces a node selector where a patch merges it.
fn merge_strategically(target: &mut Value, change: &Value) {
    let Some(changes) = change.as_object() else { return *target = change.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    for (field, change) in changes {
        let merge_key = MERGE_KEYS.iter().find(|(list, _)| list == field).map(|(_, key)| *key);
        match (&mut target[field], merge_key) {
            (_, _) if change.is_null() => json_patch::merge(target, &json!({field: null})),
            (Value::Array(list), Some(key)) => items(change).for_each(|item| merge_item(list, key, item)),
            (value, _) => merge_strategically(value, change),
        }
    }
}

fn merge_item(list: &mut Vec<Value>, key: &str, change: &Value) {
    match list.iter_mut().find(|item| item[key] == change[key]) {
        Some(item) => merge_strategically(item, change),
        None => list.push(change.clone()),
    }
}

/// Such as `$patch: delete`.
fn has_directive(change: &Value) -> bool {
    match change {
        Value::Object(fields) => fields.iter().any(|(key, value)| key.starts_with('$') || has_directive(value)),
        list => items(list).any(has_directive),
    }
}

/// All that admission reads of a spec, and what the API server reads before it.
fn decisive(spec: &Value) -> Option<Value> {
    let pod = OwnedPod::new(json!({"spec": spec})).ok()?;
    let mut read = outline(pod.view());
    read["spec"]["resources"].take();
    Some(json!([read, spec["runtimeClassName"]]))
}
