//! Kubernetes objects from YAML streams and JSON, read as leniently as kubectl reads them.

use anyhow::{anyhow, bail, ensure};
use serde_json::Value;

use crate::text::{self, yaml};

pub const MAX_BYTES: usize = 64 << 20;

/// Every object in the input, with lists opened.
pub fn objects(bytes: &[u8]) -> anyhow::Result<Vec<Value>> {
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than the limit of 64 MiB; split it");
    let text = text::decode(bytes)?;
    // Tools such as jq write JSON objects one after another, which is not YAML.
    let documents: Vec<Value> = match serde_json::Deserializer::from_str(&text).into_iter().collect() {
        Ok(documents) => documents,
        Err(_) => yaml::documents(&text).map_err(|error| {
            let hint = if text.contains("{{") {
                "; if this is a Helm template, pipe `helm template` to `check -`"
            } else {
                ""
            };
            anyhow!("{}{hint}", yaml::cause(&error))
        })?,
    };
    // To YAML, a stray line and the JSON below it are one long string.
    if let Some(index) = documents.iter().position(Value::is_string) {
        bail!("document {} is plain text, not an object; remove any line above it that is not a # comment", index + 1);
    }
    let mut objects = Vec::new();
    documents.into_iter().for_each(|document| open_lists(document, &mut objects));
    Ok(objects)
}

fn open_lists(mut document: Value, objects: &mut Vec<Value>) {
    let item_kind = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    let version = document["apiVersion"].clone();
    let items = match (&mut document, item_kind.is_some()) {
        (Value::Null, _) => Vec::new(),
        (Value::Array(items), _) => std::mem::take(items),
        (Value::Object(list), true) if list.get("items").is_some_and(Value::is_array) => {
            serde_json::from_value(list["items"].take()).unwrap_or_default()
        }
        _ => return objects.push(document),
    };
    for mut item in items {
        // The API server leaves the kind off the items of a typed list.
        if let (Some(fields), Some(kind)) = (item.as_object_mut(), &item_kind) {
            fields.entry("kind").or_insert(kind.as_str().into());
            fields.entry("apiVersion").or_insert(version.clone());
        }
        open_lists(item, objects);
    }
}
