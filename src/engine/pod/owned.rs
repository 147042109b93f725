//! A pod that a command has made up, as JSON and as the engine's view of it.

use serde::Deserialize;
use serde_json::Value;

use super::view::{Metadata, Object, Pod, Spec};

#[derive(Clone, Debug, Default)]
pub struct OwnedPod {
    json: Value,
    metadata: Option<Metadata<'static>>,
    spec: Spec<'static>,
}

impl OwnedPod {
    pub fn new(json: Value) -> serde_json::Result<Self> {
        let object = Object::deserialize(json.clone())?;
        Ok(Self { json, metadata: object.metadata, spec: object.spec.unwrap_or_default() })
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    pub fn view(&self) -> Pod<'_> {
        Pod { metadata: self.metadata.as_ref(), spec: &self.spec }
    }
}
