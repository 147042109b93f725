//! Reads and writes a control plane's etcd directly, where the API server would be too slow.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::fixtures::Merge;

/// etcd takes 128 operations in one transaction.
const BATCH: usize = 100;

pub struct Etcd {
    pub url: String,
}

/// Every key with its value, both in base64.
pub type Contents = BTreeMap<String, String>;

impl Etcd {
    fn call(&self, route: &str, body: String) -> Value {
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let mut answer = agent.post(format!("{}/v3/kv/{route}", self.url)).send(body).unwrap();
        serde_json::from_reader(answer.body_mut().as_reader()).unwrap()
    }

    fn commit(&self, operations: &[String]) {
        for batch in operations.chunks(BATCH) {
            self.call("txn", format!(r#"{{"success":[{}]}}"#, batch.join(",")));
        }
    }

    pub fn contents(&self) -> Contents {
        let [key, range_end] = ["/registry/", "/registry0"].map(|text| BASE64_STANDARD.encode(text));
        let answer = self.call("range", json!({"key": key, "range_end": range_end}).to_string());
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        answer["kvs"].as_array().unwrap().iter().map(|pair| (text(&pair["key"]), text(&pair["value"]))).collect()
    }

    /// The API server follows etcd, so to it this is a run of ordinary deletions and updates.
    pub fn restore(&self, earlier: &Contents) {
        let now = self.contents();
        let added = now.keys().filter(|key| !earlier.contains_key(*key));
        let deletions = added.map(|key| json!({"requestDeleteRange": {"key": key}}).to_string());
        let changed = earlier.iter().filter(|(key, value)| now.get(*key) != Some(value));
        self.commit(&deletions.chain(changed.map(|(key, value)| put(key, value))).collect::<Vec<_>>());
    }

    /// Writes copies of a stored pod. Creating thousands through the API takes minutes.
    pub fn store_copies(&self, pod: &Value, copies: usize) {
        let (namespace, name) =
            (pod["metadata"]["namespace"].as_str().unwrap(), pod["metadata"]["name"].as_str().unwrap());
        let stored = pod.clone().with(json!({"metadata": {"resourceVersion": null}})).to_string();
        let copy = |index: usize| {
            let copy = format!("{name}-{index}");
            let (key, value) = (format!("/registry/pods/{namespace}/{copy}"), stored.replace(name, &copy));
            put(&BASE64_STANDARD.encode(key), &BASE64_STANDARD.encode(value))
        };
        for start in (0..copies).step_by(BATCH) {
            self.commit(&(start..copies.min(start + BATCH)).map(copy).collect::<Vec<_>>());
        }
    }
}

fn put(key: &str, value: &str) -> String {
    format!(r#"{{"requestPut":{{"key":"{key}","value":"{value}"}}}}"#)
}
