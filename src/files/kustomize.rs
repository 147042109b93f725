//! What kustomizations, Flux's among them, say of files: which are patches, into which namespaces the rest go, and
//! which overlays change them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::folder;
use crate::engine::text::json::{items, text};
use crate::engine::text::yaml;

const PATCHES: [&str; 4] = ["patches", "patchesStrategicMerge", "patchesJson6902", "replacements"];

/// Paths are in canonical form.
#[derive(Default)]
pub struct Kustomizations {
    all: Vec<Kustomization>,
    /// For each file and folder, the namespaces that it is deployed to. `None` stands for a use that sets none.
    namespaces: HashMap<PathBuf, BTreeSet<Option<String>>>,
    /// For each file and folder, the indexes of the kustomizations that lead to it.
    users: HashMap<PathBuf, BTreeSet<usize>>,
}

#[derive(Default)]
struct Kustomization {
    /// What `kustomize build` takes, as the user would type it.
    folder: PathBuf,
    /// The canonical folder by which others include it. Flux's are never included.
    included_as: Option<PathBuf>,
    namespace: Option<String>,
    resources: Vec<PathBuf>,
    patch_files: Vec<PathBuf>,
    spec: Value,
}

impl Kustomizations {
    pub fn among<'p>(paths: impl Iterator<Item = &'p PathBuf>) -> Self {
        let paths: BTreeSet<&PathBuf> = paths.collect();
        let all: Vec<Kustomization> = paths.iter().flat_map(|path| read(path)).collect();
        let by_folder: HashMap<&PathBuf, usize> =
            all.iter().enumerate().filter_map(|(index, each)| Some((each.included_as.as_ref()?, index))).collect();
        let bases: HashSet<&PathBuf> = all.iter().flat_map(|each| &each.resources).collect();
        let is_root = |index: &usize| all[*index].included_as.as_ref().is_none_or(|folder| !bases.contains(folder));
        let (mut found, mut visited) = (Self::default(), HashSet::new());
        let mut to_visit: Vec<(usize, Option<String>, BTreeSet<usize>)> =
            (0..all.len()).filter(is_root).map(|index| (index, None, BTreeSet::new())).collect();
        while let Some((index, outer, mut users)) = to_visit.pop() {
            let namespace = outer.or(all[index].namespace.clone());
            users.insert(index);
            for resource in &all[index].resources {
                found.namespaces.entry(resource.clone()).or_default().insert(namespace.clone());
                let known = found.users.entry(resource.clone()).or_default();
                known.extend(&users);
                let inner =
                    by_folder.get(resource).filter(|_| visited.insert((resource, namespace.clone(), known.len())));
                to_visit.extend(inner.map(|inner| (*inner, namespace.clone(), known.clone())));
            }
        }
        // Flux deploys all of a folder that has no kustomization. One that has lists its files itself.
        found.namespaces.retain(|path, _| !by_folder.contains_key(path));
        Self { all, ..found }
    }

    pub fn is_patch(&self, file: &Path) -> bool {
        file.canonicalize().is_ok_and(|file| self.all.iter().any(|each| each.patch_files.contains(&file)))
    }

    /// The file itself, or the nearest folder that is deployed whole.
    fn listed_as(&self, file: &Path) -> Option<PathBuf> {
        file.canonicalize().ok()?.ancestors().find(|path| self.namespaces.contains_key(*path)).map(Path::to_owned)
    }

    /// One for each way in which the file is deployed. `None` leaves its objects where they say.
    pub fn namespaces_of(&self, file: &Path) -> Vec<Option<&str>> {
        self.listed_as(file).map_or(vec![None], |path| self.namespaces[&path].iter().map(Option::as_deref).collect())
    }

    /// The folders of the kustomizations that may patch or rename this object of the file.
    pub fn overlays_of(&self, file: &Path, object: &Value) -> impl Iterator<Item = &Path> {
        let users = self.listed_as(file).into_iter().flat_map(|path| &self.users[&path]).map(|index| &self.all[*index]);
        users.filter(|each| each.may_change(object)).map(|each| each.folder.as_path())
    }
}

impl Kustomization {
    fn may_change(&self, object: &Value) -> bool {
        let name = text(&object["metadata"]["name"]);
        let is_for_it = |patch: &Value| match patch.get("target") {
            Some(target) if target.get("name").is_none() => {
                target.get("kind").is_none_or(|kind| *kind == object["kind"])
            }
            _ => patch.to_string().contains(name),
        };
        self.spec.get("namePrefix").or(self.spec.get("nameSuffix")).is_some()
            || PATCHES.iter().flat_map(|key| items(&self.spec[key])).any(is_for_it)
            || self.patch_files.iter().filter_map(|file| folder::read_text(file)).any(|patch| patch.contains(name))
    }
}

fn read(path: &Path) -> Vec<Kustomization> {
    let is_named_so = path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization"));
    let source = folder::read_text(path).filter(|text| is_named_so || text.contains("kustomize.toolkit.fluxcd.io/"));
    let documents = source.and_then(|text| yaml::documents::<Value>(&text).ok()).unwrap_or_default();
    let name =
        |value: &Value| value.as_str().filter(|name| crate::engine::policy::is_namespace(name)).map(str::to_owned);
    let one = |document: Value| {
        if text(&document["apiVersion"]).starts_with("kustomize.toolkit.fluxcd.io/") {
            let spec = document["spec"].clone();
            let folder = folder::find_from_root(path, spec["path"].as_str()?)?;
            let (namespace, resources) = (name(&spec["targetNamespace"]), vec![folder.canonicalize().ok()?]);
            return Some(Kustomization { folder, namespace, resources, spec, ..Kustomization::default() });
        }
        let paths = |keys: &[&str]| {
            let entries = keys.iter().flat_map(|key| items(&document[key]));
            let names = entries.filter_map(|entry| entry.as_str().or(entry["path"].as_str()));
            names.filter_map(|name| path.with_file_name(name).canonicalize().ok()).collect()
        };
        Some(Kustomization {
            folder: path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")).to_owned(),
            included_as: Some(path.canonicalize().ok().filter(|_| is_named_so)?.parent()?.to_owned()),
            namespace: name(&document["namespace"]),
            resources: paths(&["resources", "bases", "components"]),
            patch_files: paths(&PATCHES),
            spec: document,
        })
    };
    documents.into_iter().filter_map(one).collect()
}
