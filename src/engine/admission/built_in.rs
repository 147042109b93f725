//! What the API server adds to a new pod before it calls any webhook, as far as that bears on its placement.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::engine::text::json::{items, strings, text};

/// The annotations by which PodNodeSelector and PodTolerationRestriction take a namespace's defaults.
const SELECTOR: &str = "scheduler.alpha.kubernetes.io/node-selector";
const TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/defaultTolerations";

/// Each value has a `nodeSelector` and `tolerations`, as a pod's spec does.
#[derive(Default)]
pub struct BuiltIn {
    runtime_classes: HashMap<String, Value>,
    namespaces: HashMap<String, Value>,
}

impl BuiltIn {
    /// A file that lacks all of these words has nothing to add.
    pub const SIGNS: [&str; 3] = ["RuntimeClass", SELECTOR, TOLERATIONS];

    pub fn add_runtime_class(&mut self, class: &Value) {
        self.runtime_classes.insert(text(&class["metadata"]["name"]).into(), class["scheduling"].clone());
    }

    /// A namespace that has the annotations is taken to be in a cluster that runs their plugins.
    pub fn add_namespace(&mut self, name: &str, annotations: &Value) {
        let entries = text(&annotations[SELECTOR]).split(',').filter_map(|entry| entry.split_once('='));
        let selector: Value = entries.map(|(key, value)| (key.trim(), value.trim())).collect();
        let tolerations: Value = serde_json::from_str(text(&annotations[TOLERATIONS])).unwrap_or_default();
        if annotations.get(SELECTOR).or(annotations.get(TOLERATIONS)).is_some() {
            self.namespaces.insert(name.into(), json!({"nodeSelector": selector, "tolerations": tolerations}));
        }
    }

    pub fn apply(&self, namespace: &str, pod: &mut Value) {
        let Some(spec) = pod.get_mut("spec").filter(|spec| spec.is_object()) else { return };
        let class = self.runtime_classes.get(text(&spec["runtimeClassName"]));
        for scheduling in self.namespaces.get(namespace).into_iter().chain(class) {
            for (key, value) in strings(&scheduling["nodeSelector"]) {
                if spec["nodeSelector"].get(&key).is_none() {
                    json_patch::merge(spec, &json!({"nodeSelector": {key: value}}));
                }
            }
            let own: Vec<Value> = items(&spec["tolerations"]).cloned().collect();
            let added: Vec<Value> = items(&scheduling["tolerations"]).filter(|it| !own.contains(it)).cloned().collect();
            if !added.is_empty() {
                spec["tolerations"] = [own, added].concat().into();
            }
        }
    }

    /// The pod's RuntimeClass, if it has one that was not read.
    pub fn unread_class<'p>(&self, pod: &'p Value) -> Option<&'p str> {
        pod["spec"]["runtimeClassName"].as_str().filter(|name| !self.runtime_classes.contains_key(*name))
    }
}
