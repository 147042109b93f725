//! Finds managers in files, whatever wraps them.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use serde_json::{Value, json};

use super::config;
use super::environment::Environment;
use super::executor::Executor;
use super::manager::{Manager, USUAL_ACCOUNT};
use super::workloads::ConfigMaps;
use super::{chart, operator, workloads};
use crate::engine::policy::{MAX_BYTES, is_namespace};
use crate::engine::text::json::text;
use crate::engine::text::{self, yaml};
use crate::files::template::{Branch, flatten};
use crate::files::{Document, Kustomizations, releases};

const RENDER: &str = "which is not read; pass the output of `helm get manifest RELEASE`";
const USUAL_NAME: &str = "as the official chart would name it";
/// Words that only a runner's own settings hold.
const SETTINGS: [&str; 4] = ["gitlabUrl", "[runners.kubernetes", "RUNNER_EXECUTOR", "apps.gitlab.com/"];

#[derive(Debug, thiserror::Error)]
#[error("line {0} is not valid YAML")]
pub struct NotYaml(u64);

/// A Deployment and its ConfigMap, or a release and its values, may be in different files.
#[derive(Default)]
pub struct Finder {
    /// The namespace of managers whose files do not say where they run.
    namespace: Option<String>,
    documents: Vec<Document>,
    /// Files that may be kustomizations of the documents.
    neighbours: Vec<PathBuf>,
    found: Vec<Found>,
}

pub type Found = (PathBuf, anyhow::Result<Manager>);

impl Finder {
    pub fn new(namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..Self::default() }
    }

    /// Whether a file found in a folder mentions a runner.
    pub fn may_concern(bytes: &[u8]) -> bool {
        text::decode(bytes).is_ok_and(|text| text.contains("gitlab-runner") || has_settings(&text))
    }

    pub fn add_neighbours(&mut self, files: impl Iterator<Item = PathBuf>) {
        self.neighbours.extend(files);
    }

    pub fn add(&mut self, path: &Path, bytes: &[u8]) {
        self.neighbours.push(path.with_file_name("kustomization.yaml"));
        if let Err(error) = self.read(path, bytes) {
            self.found.push((path.into(), Err(error)));
        }
    }

    fn read(&mut self, path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
        let text = text::decode(bytes)?;
        if text.len() <= MAX_BYTES {
            return self.read_text(path, &yaml::with_plain_spaces(&text));
        }
        // All that a cluster's overlay renders is too much to keep, so only a runner's documents are read.
        for document in text.split("\n---").filter(|each| Self::may_concern(each.as_bytes())) {
            match document.len() {
                ..=MAX_BYTES => self.read_text(path, &yaml::with_plain_spaces(document))?,
                _ => ensure!(!has_settings(document), "it is larger than the limit of 1 MiB"),
            }
        }
        Ok(())
    }

    fn read_text(&mut self, path: &Path, text: &str) -> anyhow::Result<()> {
        if path.extension().is_some_and(|it| it == "tf") || text.lines().any(|line| line.starts_with("resource \"")) {
            bail!("it is Terraform, {RENDER}, or the values as YAML");
        }
        if is_toml(path, text) {
            let config = config::read(text, &Value::Null, &Environment::new())?;
            let likely = config.executors.iter().find_map(|executor| executor.namespace.as_deref());
            let name =
                path.file_stem().and_then(|stem| stem.to_str()).filter(|stem| is_namespace(stem) && *stem != "config");
            let mut manager = Manager::new(name.unwrap_or("ci"), self.namespace.as_deref(), likely);
            manager.guess_account(USUAL_ACCOUNT, USUAL_NAME);
            manager.add(config);
            self.keep(path, manager);
            return Ok(());
        }
        // A helmfile may itself be a template.
        let flat = || flatten(text, &Value::Null, Branch::First);
        let values = yaml::documents::<Value>(text).or_else(|error| yaml::documents(&flat()).map_err(|_| error));
        let values = values.map_err(|error| NotYaml(error.location().map_or(1, |at| at.line())))?;
        if values.iter().any(|value| value.get("kind").is_none() && value["helm"].get("chart").is_some()) {
            bail!("it is a Fleet bundle, {RENDER}, or its helm.values");
        }
        let opened = values.into_iter().flat_map(|mut value| match value.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            _ => vec![value],
        });
        self.documents.extend(opened.map(|value| Document { path: path.into(), value }));
        Ok(())
    }

    fn keep(&mut self, path: &Path, manager: Manager) {
        if !manager.executors.is_empty() {
            self.found.push((path.into(), Ok(manager)));
        }
    }

    pub fn finish(mut self) -> Vec<Found> {
        if self.documents.is_empty() {
            return self.found;
        }
        let kustomizations = Kustomizations::among(self.neighbours.iter());
        let mut documents = Vec::new();
        for Document { path, value } in std::mem::take(&mut self.documents) {
            for namespace in kustomizations.namespaces_of(&path).into_iter().filter(|_| !kustomizations.is_patch(&path))
            {
                let mut value = value.clone();
                if namespace.is_some() && value["metadata"].is_object() {
                    value["metadata"]["namespace"] = json!(namespace);
                }
                documents.push(Document { path: path.clone(), value });
            }
        }
        let managers = [self.in_releases(&documents), self.in_objects(&documents)];
        for (Document { path, value }, mut manager) in managers.into_iter().flatten() {
            for overlay in kustomizations.overlays_of(path, value) {
                manager.not_read(format!(
                    "An overlay may change it. Pipe in `kustomize build {}` instead.",
                    overlay.display()
                ));
                manager.is_account_guessed = true;
            }
            self.keep(path, manager);
        }
        self.found
    }

    fn in_releases<'d>(&mut self, documents: &'d [Document]) -> Vec<(&'d Document, Manager)> {
        let with_releases =
            |document: &'d Document| releases(document, documents).into_iter().map(move |it| (document, it));
        let all: Vec<_> = documents.iter().flat_map(with_releases).collect();
        // A values file that a release refers to is no release of its own.
        let used = all.iter().flat_map(|(_, release)| &release.files);
        let used: Vec<PathBuf> = used.filter_map(|file| file.canonicalize().ok()).collect();
        let mut managers = Vec::new();
        for (document, release) in all {
            if document.path.canonicalize().is_ok_and(|path| used.contains(&path)) {
                continue;
            }
            match chart::managers(&release, self.namespace.as_deref()) {
                Ok(found) => managers.extend(found.into_iter().map(|manager| (document, manager))),
                Err(error) => self.found.push((document.path.clone(), Err(anyhow!("in runners.config, {error}")))),
            }
        }
        managers
    }

    fn in_objects<'d>(&self, documents: &'d [Document]) -> Vec<(&'d Document, Manager)> {
        let all_config_maps = documents.iter().filter(|document| document.value["kind"] == "ConfigMap");
        let mut unused: Vec<&Document> = all_config_maps.clone().collect();
        let (mut managers, namespace) = (Vec::new(), self.namespace.as_deref());
        for document in documents {
            let object = &document.value;
            let mut look_up = |name: &'d str| {
                let found = find_config_map(all_config_maps.clone(), name, &object["metadata"]["namespace"]);
                unused.retain(|other| found.is_none_or(|found| found.value != other.value));
                (
                    name,
                    found
                        .map(|found| found.value["data"].clone())
                        .ok_or("was not found. Add it to the input".to_owned()),
                )
            };
            if operator::is_runner(object) {
                let config_maps = operator::config_map_names(object).map(&mut look_up).collect();
                managers.push((document, operator::describe(object, &config_maps, namespace)));
            } else if matches!(text(&object["kind"]), "Deployment" | "StatefulSet") && workloads::is_manager(object) {
                let config_maps = workloads::config_map_names(object).into_iter().map(&mut look_up).collect();
                managers.push((document, workloads::describe(object, &config_maps, namespace)));
            }
        }
        managers.extend(unused.into_iter().map(|document| (document, of_config_map(&document.value, namespace))));
        managers
    }
}

/// An object that names no namespace goes wherever it is applied, which is beside what uses it.
fn find_config_map<'d>(all: impl Iterator<Item = &'d Document>, name: &str, namespace: &Value) -> Option<&'d Document> {
    let namespace_of = |document: &'d Document| &document.value["metadata"]["namespace"];
    let named = all.filter(|document| document.value["metadata"]["name"] == name);
    let near = named.filter(|it| namespace_of(it) == namespace || namespace_of(it).is_null() || namespace.is_null());
    near.min_by_key(|document| namespace_of(document) != namespace)
}

/// By its name, or else by a runner's table that is not a block of text under a key of some YAML.
pub fn is_toml(path: &Path, text: &str) -> bool {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        return true;
    }
    let is_table = |line: &str| ["[[runners", "[runners"].iter().any(|start| line.trim_start().starts_with(start));
    let Some(table) = text.lines().position(is_table) else { return false };
    let is_yaml_key = |line: &str| {
        line.split(['=', '#', '[']).next().is_some_and(|start| start.contains(':') && !start.contains("{{"))
    };
    !text.lines().take(table).any(is_yaml_key)
}

fn has_settings(text: &str) -> bool {
    SETTINGS.iter().any(|sign| text.contains(sign))
}

/// Describes a manager from a ConfigMap whose workload is not among the files.
fn of_config_map(config_map: &Value, namespace: Option<&str>) -> Manager {
    let (metadata, data) = (&config_map["metadata"], &config_map["data"]);
    let (mut manager, name) = (Manager::of_object(config_map, namespace), text(&metadata["name"]));
    workloads::read_config_maps(&ConfigMaps::from([(name, Ok(data.clone()))]), &Environment::new(), &mut manager);
    // The chart gives its ConfigMap and its account one name, and sets a missing namespace in its Deployment.
    let is_the_charts = metadata["labels"].get("chart").is_some() && is_namespace(name);
    manager.guess_account(if is_the_charts { name } else { USUAL_ACCOUNT }, USUAL_NAME);
    if data.get("config.template.toml").is_none() {
        manager.executors.iter_mut().for_each(Executor::settle_namespace);
    }
    manager
}
