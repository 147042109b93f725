//! Seeded clusters with arm64, Windows, tainted and empty groups, jobs to run on them, and a scheduler's filter.

use serde_json::{Value, json};

use super::generated::Generator;
use crate::support::fixtures::*;

const GROUPS: [&str; 4] = ["a", "b", "c", "empty"];

impl Generator {
    pub fn untidy_nodes(&mut self) -> Vec<Value> {
        let some_node = |index: usize| {
            let group = format!("group={}", self.pick(&GROUPS[..3]));
            let (labels, taints): (&[&str], &[&str]) = match self.0.u8(..6) {
                0 => (&[&group, "dedicated=gitlab-runner"], &["dedicated=gitlab-runner:NoExecute"]),
                1 => (&[&group], &["spot=true:NoSchedule"]),
                2 => (&[&group], &["busy=true:PreferNoSchedule"]),
                _ => (&[&group], &[]),
            };
            let node =
                node(&format!("n{index}"), self.pick(&["amd64", "amd64", "arm64", "arm64", "arm"]), labels, taints);
            if node["metadata"]["labels"]["kubernetes.io/arch"] == "amd64" && self.one_in(3) {
                windows(node)
            } else {
                node
            }
        };
        (0..6).map(some_node).collect()
    }

    /// A job with a placement of its own.
    pub fn placed_job(&mut self) -> Value {
        let helper = self.pick(&[
            "x86_64-v17.9.1",
            "arm64-v17.9.1",
            "arm-v17.9.1",
            "v19.2.0",
            "v19.2.0",
            "x86_64-v17.9.1-servercore21H2",
        ]);
        let (group, other) = (self.pick(&GROUPS), self.pick(&GROUPS));
        let placement = self.pick(&[
            json!({"nodeSelector": {"group": group}}),
            json!({"nodeSelector": {"group": group, "kubernetes.io/os": "linux"}}),
            requiring(&[term("group", "NotIn", &[group])]),
            requiring(&[term("group", "In", &[group]), term("group", "In", &[other])]),
            requiring(&[term("kubernetes.io/hostname", "In", &["n0", "n1"])]),
        ]);
        let tolerations = self.one_in(3).then(|| json!([toleration("spot", "true", "NoSchedule")]));
        job_with_helper(helper).with_spec(placement).with_spec(json!({"tolerations": tolerations}))
    }
}

/// Whether the scheduler would consider the node, going by selectors, affinity and taints.
pub fn fits(pod: &Value, node: &Value) -> bool {
    let (spec, labels) = (&pod["spec"], &node["metadata"]["labels"]);
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let number = |text: &Value| text.as_str().and_then(|text| text.parse::<i64>().ok());
    let meets = |each: &Value, found: &Value| {
        let numbers = number(found).zip(number(&each["values"][0]));
        match each["operator"].as_str().unwrap() {
            "In" => items(&each["values"]).contains(found),
            "NotIn" => !items(&each["values"]).contains(found),
            "Exists" => !found.is_null(),
            "DoesNotExist" => found.is_null(),
            "Gt" => numbers.is_some_and(|(found, bound)| found > bound),
            _ => numbers.is_some_and(|(found, bound)| found < bound),
        }
    };
    let is_met = |term: &Value| {
        let (expressions, fields) = (items(&term["matchExpressions"]), items(&term["matchFields"]));
        expressions.len() + fields.len() > 0
            && expressions.iter().all(|each| meets(each, &labels[each["key"].as_str().unwrap()]))
            && fields.iter().all(|each| meets(each, &node["metadata"]["name"]))
    };
    let terms = items(&spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let tolerates = |each: &Value, taint: &Value| {
        ["key", "effect"].iter().all(|field| text(&each[field]).is_empty() || each[field] == taint[field])
            && (each["operator"] == "Exists" || text(&each["value"]) == text(&taint["value"]))
    };
    let is_tolerated = |taint: &Value| {
        taint["effect"] == "PreferNoSchedule" || items(&spec["tolerations"]).iter().any(|each| tolerates(each, taint))
    };
    spec["nodeSelector"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && (terms.is_empty() || terms.iter().any(is_met))
        && items(&node["spec"]["taints"]).iter().all(is_tolerated)
}

/// Whether the job's helper image would start there. A tag that says nothing is taken to be for Linux.
pub fn can_start(pod: &Value, node: &Value) -> bool {
    let (image, labels) = (pod["spec"]["containers"][1]["image"].as_str().unwrap(), &node["metadata"]["labels"]);
    let arch = labels["kubernetes.io/arch"].as_str().unwrap();
    let by_tag = [(":x86_64", arch == "amd64"), (":arm64", arch == "arm64"), (":arm-", arch.starts_with("arm"))];
    by_tag.iter().all(|(tag, is_met)| *is_met || !image.contains(tag))
        && image.contains("servercore") == (labels["kubernetes.io/os"] == "windows")
}
