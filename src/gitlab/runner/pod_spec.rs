//! What changes a job's pod after the runner has made it: `pod_spec` patches, and a RuntimeClass.

use serde_json::Value;

use super::executor::{Executor, has_feature};
use crate::engine::text::json::{items, strings, text};
use crate::engine::text::yaml;
use crate::files::template::UNKNOWN;

const FEATURE: &str = "FF_USE_ADVANCED_POD_SPEC_CONFIGURATION";
const FIELDS: [&str; 5] = ["nodeSelector", "tolerations", "affinity", "serviceAccountName", "runtimeClassName"];
const TERMS: &str = "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

impl Executor {
    pub(super) fn apply_pod_spec(&mut self, entry: &Value) {
        for patch in items(&entry["kubernetes"]["pod_spec"]) {
            let source = text(&patch["patch"]);
            let spec = yaml::documents::<Value>(source).ok().and_then(|mut documents| documents.pop());
            // A JSON patch is a list. Without the feature flag, a job's own variables decide whether a patch applies.
            match spec.filter(|spec| spec.is_object() && has_feature(entry, FEATURE)) {
                Some(spec) if FIELDS.iter().all(|field| !spec[field].to_string().contains(UNKNOWN)) => {
                    self.merge(&spec)
                }
                _ if source.is_empty() || FIELDS.iter().any(|field| source.contains(field)) => {
                    self.unknown.push("pod_spec")
                }
                _ => {}
            }
        }
    }

    fn merge(&mut self, spec: &Value) {
        // A patch replaces these lists whole.
        if spec["tolerations"].is_array() {
            self.tolerations.clear();
        }
        if let Some(terms) = spec.pointer(TERMS) {
            self.terms = items(terms).map(|term| items(&term["matchExpressions"]).cloned().collect()).collect();
        }
        self.add_scheduling(spec);
        self.account = spec["serviceAccountName"].as_str().map(str::to_owned).or(self.account.take());
        self.runtime_class = spec["runtimeClassName"].as_str().map(str::to_owned).or(self.runtime_class.take());
        self.is_privileged |= ["hostNetwork", "hostPID", "hostIPC"].iter().any(|field| spec[field] == true)
            || items(&spec["volumes"]).any(|volume| volume.get("hostPath").is_some())
            || items(&spec["containers"]).any(|container| container["securityContext"]["privileged"] == true);
    }

    /// `scheduling` holds a `nodeSelector` and `tolerations`, as a pod's spec and a RuntimeClass do.
    pub(super) fn add_scheduling(&mut self, scheduling: &Value) {
        self.selector.extend(strings(&scheduling["nodeSelector"]));
        self.tolerations.extend(items(&scheduling["tolerations"]).map(toleration));
    }
}

/// A Kubernetes toleration as a key and a value of `node_tolerations`.
pub fn toleration(each: &Value) -> (String, String) {
    let key = text(&each["key"]);
    let pair = if each["operator"] == "Exists" { key.to_owned() } else { format!("{key}={}", text(&each["value"])) };
    (pair, text(&each["effect"]).to_owned())
}
