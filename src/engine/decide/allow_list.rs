//! The tolerations that a namespace allows. PodTolerationRestriction fails a pod that is given any other.

use std::collections::HashMap;

use serde::Deserialize;

use crate::engine::policy::Taint;

/// The toleration allow list of each namespace that has one.
#[derive(Clone, Debug, Default)]
pub struct AllowLists(HashMap<String, Vec<Allowed>>);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allowed {
    key: String,
    operator: String,
    value: String,
    effect: String,
    toleration_seconds: Option<i64>,
}

impl AllowLists {
    pub fn has(&self, namespace: &str) -> bool {
        self.0.contains_key(namespace)
    }

    /// Says whether anything changed. An empty list allows everything, and with a broken one no pod starts anyway.
    pub fn set(&mut self, namespace: &str, annotation: Option<&str>) -> bool {
        match annotation
            .and_then(|json| serde_json::from_str::<Vec<Allowed>>(json).ok())
            .filter(|list| !list.is_empty())
        {
            Some(list) => self.0.insert(namespace.into(), list.clone()) != Some(list),
            None => self.0.remove(namespace).is_some(),
        }
    }

    pub(super) fn allows(&self, namespace: &str, taint: &Taint) -> bool {
        self.0.get(namespace).is_none_or(|list| list.iter().any(|allowed| allowed.covers(taint)))
    }
}

impl Allowed {
    fn covers(&self, taint: &Taint) -> bool {
        let is_any_value = self.operator == "Exists";
        (self.key == taint.key || (self.key.is_empty() && is_any_value))
            && (is_any_value || self.value == taint.value)
            && (self.effect.is_empty() || self.effect == taint.effect.as_ref())
            // Ours lasts for ever.
            && !(self.effect == "NoExecute" && self.toleration_seconds.is_some())
    }
}
