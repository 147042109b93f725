//! Finds Helm releases in Flux, Argo CD, kustomize, k3s and helmfile documents, and in bare values.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::folder;
use super::template::UNKNOWN;
use crate::engine::policy::is_account_name;
use crate::engine::text::json::{items, text};
use crate::engine::text::{checksum, yaml};

/// Flux shortens a longer name that it derives.
const MAX_RELEASE_NAME: usize = 53;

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
    /// A sentence on each of its values that could not be read.
    pub unread: Vec<String>,
    /// The values files that were read for it.
    pub files: Vec<PathBuf>,
}

/// `others` may hold the ConfigMaps that a release takes values from.
pub fn releases(document: &Document, others: &[Document]) -> Vec<Release> {
    let value = &document.value;
    let path = &document.path;
    match value["kind"].as_str() {
        Some("HelmRelease") => vec![of_flux(document, others)],
        Some("Application") => of_argo(value, path),
        Some("ApplicationSet") => of_argo(&value["spec"]["template"], path),
        Some("HelmChart") if text(&value["apiVersion"]).starts_with("helm.cattle.io/") => vec![of_k3s(value)],
        None | Some("Kustomization") if value["helmCharts"].is_array() => {
            items(&value["helmCharts"]).map(|listed| of_kustomize(listed, document)).collect()
        }
        None if value["releases"].is_array() => items(&value["releases"]).map(|each| of_helmfile(each, path)).collect(),
        None if value["chart"].is_string() && value.get("values").is_some() => vec![of_helmfile(value, path)],
        None => vec![Release { values: value.clone(), ..Release::default() }],
        _ => Vec::new(),
    }
}

fn of_flux(document: &Document, others: &[Document]) -> Release {
    let object = &document.value;
    let (spec, metadata) = (&object["spec"], &object["metadata"]);
    let is_first_api = !object["apiVersion"].as_str().unwrap_or_default().contains("toolkit");
    let parts = is_first_api
        .then_some(&metadata["namespace"])
        .into_iter()
        .chain(spec.get("targetNamespace"))
        .chain([&metadata["name"]]);
    let derived = parts.map(name).collect::<Option<Vec<_>>>().map(|parts| parts.join("-"));
    let derived = derived.map(|name| match name.len() > MAX_RELEASE_NAME && !is_first_api {
        true => format!("{}-{}", &name[..40], &checksum(&name)[..12]),
        false => name,
    });
    let first = |places: &[&str]| places.iter().find_map(|at| spec.pointer(at)).unwrap_or(&Value::Null);
    let chart = first(&["/chart/spec/chart", "/chart/name", "/chart/path", "/chartRef/name"]);
    let namespace = spec.get("targetNamespace").unwrap_or(&metadata["namespace"]);
    let version = first(&["/chart/spec/version", "/chart/version"]);
    let mut release = Release::new(chart, version, spec.get("releaseName").unwrap_or(&json!(derived)), namespace);
    // One with a targetPath sets a single value, which is a token as a rule.
    for source in items(&spec["valuesFrom"]).filter(|source| source.get("targetPath").is_none()) {
        let is_it = |other: &&Document| {
            other.value["kind"] == source["kind"] && other.value["metadata"]["name"] == source["name"]
        };
        let key = source["valuesKey"].as_str().unwrap_or("values.yaml");
        let what = format!("its valuesFrom {} {}", text(&source["kind"]), text(&source["name"]));
        match generated_from(&document.path, &source["name"], key) {
            Some(file) => release.merge_file(Some(file), &what),
            None => {
                release.merge_text(others.iter().find(is_it).and_then(|other| other.value["data"][key].as_str()), &what)
            }
        }
    }
    release.merge(&spec["values"]);
    release
}

/// The file from which the kustomization beside `path` generates a key of a ConfigMap.
fn generated_from(path: &Path, name: &Value, key: &str) -> Option<PathBuf> {
    let kustomization = folder::read_text(&path.with_file_name("kustomization.yaml"))?;
    let kustomization = yaml::documents::<Value>(&kustomization).ok()?.pop()?;
    let generator = items(&kustomization["configMapGenerator"]).find(|each| each["name"] == *name)?;
    let mut files = items(&generator["files"])
        .map(text)
        .map(|entry| entry.split_once('=').unwrap_or((entry.rsplit('/').next().unwrap_or_default(), entry)));
    files.find(|(its_key, _)| *its_key == key).map(|(_, file)| path.with_file_name(file))
}

fn of_kustomize(listed: &Value, Document { path, value }: &Document) -> Release {
    let namespace = listed.get("namespace").unwrap_or(&value["namespace"]);
    let mut release = Release::new(&listed["name"], &listed["version"], &listed["releaseName"], namespace);
    let beside = |file: &Value| (Some(path.with_file_name(text(file))), text(file).to_owned());
    listed.get("valuesFile").map(beside).into_iter().for_each(|(file, name)| release.merge_file(file, &name));
    release.merge(&listed["valuesInline"]);
    items(&listed["additionalValuesFiles"]).map(beside).for_each(|(file, name)| release.merge_file(file, &name));
    if ["patches", "patchesStrategicMerge", "namePrefix", "nameSuffix"].iter().any(|key| value.get(key).is_some()) {
        release.not_read("its kustomization's patches or name changes");
    }
    release
}

fn of_k3s(object: &Value) -> Release {
    let spec = &object["spec"];
    let namespace = spec.get("targetNamespace").unwrap_or(&object["metadata"]["namespace"]);
    let mut release = Release::new(&spec["chart"], &spec["version"], &object["metadata"]["name"], namespace);
    release.merge_text(Some(text(&spec["valuesContent"])), "its valuesContent");
    let settings = spec["set"].as_object().into_iter().flatten();
    settings.for_each(|(name, value)| release.set(&json!({"name": name, "value": value})));
    release
}

fn of_argo(object: &Value, path: &Path) -> Vec<Release> {
    let spec = &object["spec"];
    let of_source = |source: &Value| {
        let helm = &source["helm"];
        let (chart, version) = match source.get("chart") {
            Some(chart) => (chart, &source["targetRevision"]),
            // A path with no Helm settings may be a folder of plain manifests.
            None => (if helm.is_object() { &source["path"] } else { &Value::Null }, &Value::Null),
        };
        let name = helm.get("releaseName").unwrap_or(&object["metadata"]["name"]);
        let mut release =
            Release::new(chart, version, name, helm.get("namespace").unwrap_or(&spec["destination"]["namespace"]));
        // A chart that is kept in the repository has values of its own.
        let own = source.get("path").map(|_| "values.yaml");
        for file in own.into_iter().chain(items(&helm["valueFiles"]).map(text)) {
            let from_root = match file.strip_prefix('$').and_then(|file| file.split_once('/')) {
                Some((_, file)) => Some(file.to_owned()),
                None => source["path"].as_str().map(|folder| format!("{folder}/{file}")),
            };
            release.merge_file(from_root.and_then(|file| folder::find_from_root(path, &file)), file);
        }
        match (helm.get("valuesObject"), helm["values"].as_str()) {
            (Some(values), _) => release.merge(values),
            (None, Some(text)) => release.merge_text(Some(text), "its values"),
            (None, None) => {}
        }
        items(&helm["parameters"]).for_each(|parameter| release.set(parameter));
        release
    };
    spec.get("source").into_iter().chain(items(&spec["sources"])).map(of_source).collect()
}

fn of_helmfile(listed: &Value, path: &Path) -> Release {
    let mut release = Release::new(&listed["chart"], &listed["version"], &listed["name"], &listed["namespace"]);
    if listed.get("inherit").is_some() {
        release.not_read("the template that it inherits");
    }
    release.merge(&listed["values"]);
    for values in items(&listed["values"]) {
        match values.as_str() {
            Some(file) => release.merge_file(Some(path.with_file_name(file)), file),
            None => release.merge(values),
        }
    }
    items(&listed["set"]).for_each(|parameter| release.set(parameter));
    release
}

impl Release {
    fn new(chart: &Value, version: &Value, own_name: &Value, namespace: &Value) -> Self {
        let chart = text(chart).trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
        let version = version.as_str().map(str::to_owned);
        Self { chart, version, name: name(own_name), namespace: name(namespace), ..Self::default() }
    }

    /// The values of each subchart, as a release of that chart.
    pub fn subcharts(&self) -> impl Iterator<Item = Self> {
        let values = self.values.as_object().into_iter().flatten().filter(|(_, values)| values.is_object());
        values.map(|(chart, values)| Self {
            chart: chart.clone(),
            values: values.clone(),
            version: None,
            unread: self.unread.clone(),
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

    fn not_read(&mut self, what: &str) {
        self.unread
            .push(format!("Could not read {what}. Pipe in `helm get manifest RELEASE` or `helm template` instead."));
    }

    /// `what` names the values, in case they cannot be read.
    fn merge_text(&mut self, text: Option<&str>, what: &str) {
        match text.map(yaml::documents::<Value>) {
            Some(Ok(documents)) => documents.iter().for_each(|values| self.merge(values)),
            _ => self.not_read(what),
        }
    }

    fn merge_file(&mut self, file: Option<PathBuf>, what: &str) {
        self.merge_text(file.as_deref().and_then(folder::read_text).as_deref(), what);
        self.files.extend(file);
    }

    /// Applies a parameter as Helm's `--set` does, if its name is a plain dotted path.
    fn set(&mut self, parameter: &Value) {
        let value = &parameter["value"];
        let typed =
            value.as_str().and_then(|text| text.parse::<bool>().ok()).map_or_else(|| value.clone(), Value::from);
        match parameter["name"].as_str().filter(|path| !path.contains(['[', '\\']) && path.len() < 200) {
            Some(path) => self.merge(&path.rsplit('.').fold(typed, |inner, key| json!({key: inner}))),
            None => self.not_read(&format!("its parameter {}", text(&parameter["name"]))),
        }
    }
}

/// `None` for a placeholder.
fn name(value: &Value) -> Option<String> {
    value.as_str().filter(|name| is_account_name(name) && !name.contains(UNKNOWN)).map(str::to_owned)
}
