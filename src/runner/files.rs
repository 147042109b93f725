//! Finds managers in files, whatever wraps them.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{ConfigMap, PodSpec};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::config::{self, NotToml};
use super::manager::Manager;
use super::{chart, workloads};
use crate::gitops::template::{Branch, flatten};
use crate::gitops::{Document, releases};
use crate::policy::{MAX_BYTES, is_namespace};
use crate::text::{self, NotText, yaml};

const USUAL_NAME: &str = "as the official chart would name it";

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is larger than the limit of 1 MiB")]
    TooLarge,
    #[error(transparent)]
    NotText(#[from] NotText),
    #[error(transparent)]
    Toml(#[from] NotToml),
    #[error("in runners.config, {0}")]
    Embedded(NotToml),
    #[error("line {0} is not valid YAML")]
    Yaml(u64),
}

/// A Deployment and its ConfigMap, or a release and its values, may be in different files.
#[derive(Default)]
pub struct Finder {
    /// For managers whose files do not say where they run.
    namespace: Option<String>,
    documents: Vec<Document>,
    found: Vec<Found>,
}

pub type Found = (PathBuf, Result<Manager, Unreadable>);

impl Finder {
    pub fn new(namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..Self::default() }
    }

    /// Whether a file that nobody pointed at is worth parsing.
    pub fn may_concern(bytes: &[u8]) -> bool {
        text::decode(bytes).is_ok_and(|text| {
            ["gitlab-runner", "gitlabUrl", "[runners.kubernetes"].iter().any(|sign| text.contains(sign))
        })
    }

    pub fn add(&mut self, path: &Path, bytes: &[u8]) {
        if let Err(error) = self.read(path, bytes) {
            self.found.push((path.into(), Err(error)));
        }
    }

    fn read(&mut self, path: &Path, bytes: &[u8]) -> Result<(), Unreadable> {
        if bytes.len() > MAX_BYTES {
            return Err(Unreadable::TooLarge);
        }
        let text = text::decode(bytes)?;
        let flat = flatten(&text, &Value::Null, Branch::First);
        // A values file holds TOML too, but as an indented block under a key.
        let first =
            flat.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
        if first.starts_with("[[")
            || first.starts_with("[s")
            || first.starts_with("[r")
            || first.split(':').next().is_some_and(|key| key.contains('='))
        {
            let config = config::read(&text, &Value::Null)?;
            let likely = config.executors.iter().find_map(|executor| executor.namespace.as_deref());
            let name =
                path.file_stem().and_then(|stem| stem.to_str()).filter(|stem| is_namespace(stem) && *stem != "config");
            let mut manager = Manager::new(name.unwrap_or("ci"), self.namespace.as_deref(), likely);
            manager.guess_account("*gitlab-runner*", USUAL_NAME);
            manager.guesses.extend(config.guesses);
            manager.executors = config.executors;
            self.found.extend((!manager.executors.is_empty()).then(|| (path.into(), Ok(manager))));
            return Ok(());
        }
        // A helmfile may itself be a template.
        let values = yaml::documents::<Value>(&text).or_else(|error| yaml::documents(&flat).map_err(|_| error));
        let values = values.map_err(|error| Unreadable::Yaml(error.location().map_or(1, |at| at.line())))?;
        let opened = values.into_iter().flat_map(|mut value| match value.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            _ => vec![value],
        });
        self.documents.extend(opened.map(|value| Document { path: path.into(), value }));
        Ok(())
    }

    pub fn finish(mut self) -> Vec<Found> {
        self.find_releases();
        self.find_workloads();
        self.found
    }

    fn find_releases(&mut self) {
        let all = self
            .documents
            .iter()
            .flat_map(|document| releases(document, &self.documents).into_iter().map(move |each| (document, each)));
        let all: Vec<_> = all.collect();
        let canonical = |path: &PathBuf| path.canonicalize().ok();
        let used =
            all.iter().flat_map(|(document, release)| release.files.iter().filter(|file| **file != document.path));
        let used: Vec<PathBuf> = used.filter_map(canonical).collect();
        for (Document { path, .. }, release) in
            all.iter().filter(|(document, _)| canonical(&document.path).is_none_or(|path| !used.contains(&path)))
        {
            match chart::managers(release, self.namespace.as_deref()) {
                Ok(managers) => self.found.extend(managers.into_iter().map(|manager| (path.clone(), Ok(manager)))),
                Err(error) => self.found.push((path.clone(), Err(Unreadable::Embedded(error)))),
            }
        }
    }

    fn find_workloads(&mut self) {
        let of_kind = |kinds: &'static [&str]| {
            self.documents.iter().filter(|document| kinds.iter().any(|kind| document.value["kind"] == *kind))
        };
        let config_maps: Vec<(&PathBuf, ConfigMap)> =
            of_kind(&["ConfigMap"]).filter_map(|each| Some((&each.path, typed(&each.value)?))).collect();
        let mut unused = config_maps.clone();
        for Document { path, value } in of_kind(&["Deployment", "StatefulSet"]) {
            let Some((metadata, pod)) =
                typed::<ObjectMeta>(&value["metadata"]).zip(typed::<PodSpec>(&value["spec"]["template"]["spec"]))
            else {
                continue;
            };
            if !workloads::is_manager(&metadata, &pod) {
                continue;
            }
            let mounted = workloads::config_maps(&pod).into_iter().map(|name| {
                let is_it = |(_, each): &(&PathBuf, ConfigMap)| {
                    each.name_any() == name && each.metadata.namespace == metadata.namespace
                };
                unused.retain(|each| !is_it(each));
                config_maps
                    .iter()
                    .find(|each| is_it(each))
                    .map(|(_, found)| found.clone())
                    .ok_or(format!("ConfigMap {name}, which is not among the files, sets no placement"))
            });
            let manager = workloads::describe(&metadata, &pod, mounted.collect(), self.namespace.as_deref());
            self.found.push((path.clone(), Ok(manager)));
        }
        for (path, config_map) in unused {
            let own_namespace = config_map.metadata.namespace.as_deref().filter(|name| is_namespace(name));
            let mut manager = Manager::new(&config_map.name_any(), own_namespace.or(self.namespace.as_deref()), None);
            workloads::read_config_map(&config_map, &mut manager);
            // The chart gives its ConfigMap and its account one name.
            let is_the_charts = config_map.labels().contains_key("chart") && is_namespace(&config_map.name_any());
            manager.guess_account(
                &if is_the_charts { config_map.name_any() } else { "*gitlab-runner*".into() },
                USUAL_NAME,
            );
            self.found.extend((!manager.executors.is_empty()).then(|| (path.clone(), Ok(manager))));
        }
    }
}

fn typed<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}
