//! Kubernetes objects from YAML streams and JSON, one at a time.
//!
//! A tree of `Value`s can take a hundred times the memory of its text, so objects stay text until one is judged.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::engine::text::{self, yaml};
use crate::files::folder::MAX_INPUT_BYTES;

/// The most values in one object that is judged. A job with 700 variables has about 2,500.
const MAX_VALUES: usize = 25_000;
const TOO_DEEP: &str = "it is nested too deeply";

/// In a folder, such a file is skipped.
#[derive(Debug, thiserror::Error)]
pub enum NotManifests {
    #[error("it is encrypted with git-crypt; unlock it first")]
    Encrypted,
    #[error("{0}; if this is a Helm template, pipe `helm template` to `check -`")]
    Template(String),
}

/// The top level of an object, with its fields still as text.
pub struct Object<'j> {
    pub kind: String,
    pub version: String,
    json: &'j RawValue,
}

type Fields<'j> = BTreeMap<Cow<'j, str>, &'j RawValue>;

/// A YAML document, rewritten as JSON.
struct Json(Vec<u8>);

/// Visits every object in the input, with lists opened.
pub fn each_object(bytes: &[u8], visit: &mut impl FnMut(Object<'_>)) -> Result<()> {
    ensure!(bytes.len() <= MAX_INPUT_BYTES, "it is larger than the limit of 64 MiB; split it");
    ensure!(!bytes.starts_with(b"\0GITCRYPT"), NotManifests::Encrypted);
    let text = text::decode(bytes)?;
    let text = yaml::with_plain_spaces(&text);
    let mut number = 0;
    let mut document = |json: &str| {
        number += 1;
        match serde_json::from_str::<&RawValue>(json) {
            Ok(json) if !json.get().starts_with('"') => open_lists(json, None, 0, visit),
            // To YAML, a stray line and the JSON below it are one long string.
            _ => bail!(
                "document {number} is plain text, not an object; remove any line above it that is not a # comment"
            ),
        }
    };
    // Tools such as jq write JSON objects one after another, which is not YAML.
    let as_json = || serde_json::Deserializer::from_str(&text);
    if as_json().into_iter::<IgnoredAny>().all(|parsed| parsed.is_ok()) {
        return as_json().into_iter::<&RawValue>().flatten().try_for_each(|json| document(json.get()));
    }
    serde_saphyr::read_with_options(&mut text.as_bytes(), yaml::lenient()).try_for_each(|parsed| match parsed {
        Ok(Json(json)) => document(&String::from_utf8_lossy(&json)),
        Err(error) if text.contains("{{") => bail!(NotManifests::Template(yaml::cause(&error))),
        Err(error) => bail!(yaml::cause(&error)),
    })
}

/// The API server leaves the kind off the items of a typed list, so `list` lends them its own.
fn open_lists(json: &RawValue, list: Option<&Object<'_>>, depth: u8, visit: &mut impl FnMut(Object<'_>)) -> Result<()> {
    let fields = fields_of(json);
    let word = |key: &str| fields.get(key).and_then(|word| serde_json::from_str::<String>(word.get()).ok());
    let kind = word("kind").or_else(|| Some(list?.kind.strip_suffix("List")?.into())).unwrap_or_default();
    let object =
        Object { kind, version: word("apiVersion").or_else(|| Some(list?.version.clone())).unwrap_or_default(), json };
    let items = fields.get("items").copied().filter(|_| object.kind.ends_with("List")).unwrap_or(json);
    match serde_json::from_str::<Option<Vec<&RawValue>>>(items.get()) {
        Ok(_) if depth > 8 => bail!(TOO_DEEP),
        Ok(items) => items.into_iter().flatten().try_for_each(|item| open_lists(item, Some(&object), depth + 1, visit)),
        Err(_) => {
            visit(object);
            Ok(())
        }
    }
}

fn fields_of(json: &RawValue) -> Fields<'_> {
    serde_json::from_str(json.get()).unwrap_or_default()
}

impl Object<'_> {
    pub fn has(&self, pointer: &str) -> bool {
        pointer.split('/').skip(1).try_fold(self.json, |json, key| fields_of(json).get(key).copied()).is_some()
    }

    /// A chart's values may have a `kind` or a pod's `template`, but none of an object's own fields.
    pub fn is_values(&self) -> bool {
        let looks_like_an_object = !self.kind.is_empty() || self.has("/template/spec");
        looks_like_an_object
            && self.version.is_empty()
            && !["/metadata", "/spec", "/request"].iter().any(|at| self.has(at))
    }

    pub fn value(&self) -> Result<Value> {
        // With escapes gone, every second piece between quotes is structure.
        let plain = self.json.get().replace(r"\\", "").replace(r#"\""#, "");
        let values: usize = plain.split('"').step_by(2).map(|piece| piece.matches([',', '{', '[']).count()).sum();
        ensure!(values <= MAX_VALUES, "it holds over {MAX_VALUES} values, the limit for one object");
        serde_json::from_str(self.json.get()).ok().context(TOO_DEEP)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        let mut json = Vec::new();
        // The transcoder passes a syntax error on as text, with its line.
        serde_transcode::transcode(yaml, &mut serde_json::Serializer::new(&mut json)).map_err(D::Error::custom)?;
        Ok(Self(json))
    }
}
