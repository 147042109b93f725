//! Finds Helm releases in Flux, Argo CD and helmfile documents, and in bare values.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::template::UNKNOWN;
use crate::control::reload;
use crate::policy::{MAX_BYTES, is_account_name};
use crate::text::json::items;
use crate::text::{self, yaml};

pub struct Document {
    pub path: PathBuf,
    pub value: Value,
}

#[derive(Clone, Debug, Default)]
pub struct Release {
    /// The last part of the chart's name or path.
    pub chart: String,
    pub version: Option<String>,
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub values: Value,
    /// Whether these are all of its values. A bare file may be one of several.
    pub is_whole: bool,
    /// The values files that were read for it.
    pub files: Vec<PathBuf>,
}

/// `others` may hold the ConfigMaps that a release takes values from.
pub fn releases(document: &Document, others: &[Document]) -> Vec<Release> {
    let value = &document.value;
    match (value["kind"].as_str(), value["releases"].as_array()) {
        (Some("HelmRelease"), _) => vec![of_flux(value, others)],
        (Some("Application"), _) => of_argo(value),
        (Some("ApplicationSet"), _) => of_argo(&value["spec"]["template"]),
        (None, Some(listed)) => listed.iter().map(|release| of_helmfile(release, &document.path)).collect(),
        (None, None) => {
            vec![Release { values: value.clone(), files: vec![document.path.clone()], ..Release::default() }]
        }
        _ => Vec::new(),
    }
}

fn of_flux(object: &Value, others: &[Document]) -> Release {
    let (spec, metadata) = (&object["spec"], &object["metadata"]);
    let is_first_api = !object["apiVersion"].as_str().unwrap_or_default().contains("toolkit");
    let parts = is_first_api
        .then_some(&metadata["namespace"])
        .into_iter()
        .chain(spec.get("targetNamespace"))
        .chain([&metadata["name"]]);
    let derived = parts.map(name).collect::<Option<Vec<_>>>().map(|parts| parts.join("-"));
    let mut release = Release {
        chart: chart(
            ["/chart/spec/chart", "/chart/name", "/chart/path", "/chartRef/name"]
                .iter()
                .find_map(|at| spec.pointer(at)),
        ),
        version: ["/chart/spec/version", "/chart/version"]
            .iter()
            .find_map(|at| Some(spec.pointer(at)?.as_str()?.to_owned())),
        name: spec.get("releaseName").map_or(derived, name),
        namespace: name(spec.get("targetNamespace").unwrap_or(&metadata["namespace"])),
        is_whole: true,
        ..Release::default()
    };
    // One with a targetPath sets a single value, which is a token as a rule.
    for source in items(&spec["valuesFrom"]).filter(|source| source.get("targetPath").is_none()) {
        let is_it = |other: &&Document| {
            other.value["kind"] == source["kind"] && other.value["metadata"]["name"] == source["name"]
        };
        let key = source["valuesKey"].as_str().unwrap_or("values.yaml");
        release.merge_text(others.iter().find(is_it).and_then(|other| other.value["data"][key].as_str()));
    }
    release.merge(&spec["values"]);
    release
}

fn of_argo(object: &Value) -> Vec<Release> {
    let spec = &object["spec"];
    let of_source = |source: &Value| {
        let helm = &source["helm"];
        let mut release = Release {
            // A path with no Helm settings may be a folder of plain manifests.
            chart: chart(source.get("chart").or(source.get("path").filter(|_| helm.is_object()))),
            version: source.get("chart").and(source["targetRevision"].as_str()).map(str::to_owned),
            name: name(helm.get("releaseName").unwrap_or(&object["metadata"]["name"])),
            namespace: name(helm.get("namespace").unwrap_or(&spec["destination"]["namespace"])),
            is_whole: helm.get("valueFiles").is_none() && source.get("chart").is_some(),
            ..Release::default()
        };
        match (helm.get("valuesObject"), helm["values"].as_str()) {
            (Some(values), _) => release.merge(values),
            (None, Some(text)) => release.merge_text(Some(text)),
            (None, None) => {}
        }
        items(&helm["parameters"]).for_each(|parameter| release.set(parameter));
        release
    };
    spec.get("source").into_iter().chain(items(&spec["sources"])).map(of_source).collect()
}

fn of_helmfile(listed: &Value, path: &Path) -> Release {
    let mut release = Release {
        chart: chart(listed.get("chart")),
        version: listed["version"].as_str().map(str::to_owned),
        name: name(&listed["name"]),
        namespace: name(&listed["namespace"]),
        is_whole: listed.get("inherit").is_none(),
        ..Release::default()
    };
    for values in items(&listed["values"]) {
        let Some(file) = values.as_str().map(|file| path.with_file_name(file)) else {
            release.merge(values);
            continue;
        };
        let bytes = reload::read(&file, MAX_BYTES).ok();
        release.merge_text(bytes.as_deref().and_then(|bytes| text::decode(bytes).ok()).as_deref());
        release.files.push(file);
    }
    items(&listed["set"]).for_each(|parameter| release.set(parameter));
    release
}

impl Release {
    /// The values of each subchart, as a release of that chart.
    pub fn subcharts(&self) -> impl Iterator<Item = Self> {
        let values = self.values.as_object().into_iter().flatten().filter(|(_, values)| values.is_object());
        values.map(|(chart, values)| Self {
            chart: chart.clone(),
            values: values.clone(),
            version: None,
            is_whole: false,
            files: self.files.clone(),
            name: self.name.clone(),
            namespace: self.namespace.clone(),
        })
    }

    fn merge(&mut self, values: &Value) {
        if values.is_object() {
            json_patch::merge(&mut self.values, values);
        }
    }

    fn merge_text(&mut self, text: Option<&str>) {
        match text.map(yaml::documents::<Value>) {
            Some(Ok(documents)) => documents.iter().for_each(|values| self.merge(values)),
            _ => self.is_whole = false,
        }
    }

    /// As `--set` does, for a plain dotted name.
    fn set(&mut self, parameter: &Value) {
        let value = &parameter["value"];
        let typed =
            value.as_str().and_then(|text| text.parse::<bool>().ok()).map_or_else(|| value.clone(), Value::from);
        match parameter["name"].as_str().filter(|path| !path.contains(['[', '\\']) && path.len() < 200) {
            Some(path) => self.merge(&path.rsplit('.').fold(typed, |inner, key| json!({key: inner}))),
            None => self.is_whole = false,
        }
    }
}

/// `None` for a placeholder.
fn name(value: &Value) -> Option<String> {
    value.as_str().filter(|name| is_account_name(name) && !name.contains(UNKNOWN)).map(str::to_owned)
}

fn chart(reference: Option<&Value>) -> String {
    reference
        .and_then(Value::as_str)
        .and_then(|path| path.trim_end_matches('/').rsplit('/').next())
        .unwrap_or_default()
        .to_owned()
}
