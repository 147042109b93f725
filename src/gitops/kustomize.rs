//! What a folder's kustomizations say of its files: which are patches, and into which namespaces the rest go.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::control::reload;
use crate::policy::MAX_BYTES;
use crate::text::{self, yaml};

/// Paths are in canonical form.
#[derive(Default)]
pub struct Kustomizations {
    patches: HashSet<PathBuf>,
    /// Of files and folders. `None` stands for a use that sets no namespace.
    namespaces: HashMap<PathBuf, BTreeSet<Option<String>>>,
}

struct Kustomization {
    namespace: Option<String>,
    resources: Vec<PathBuf>,
    patches: Vec<PathBuf>,
}

impl Kustomizations {
    pub fn among<'p>(paths: impl Iterator<Item = &'p PathBuf>) -> Self {
        let named = paths.filter(|path| path.file_stem().is_some_and(|it| it.eq_ignore_ascii_case("kustomization")));
        let by_folder: HashMap<PathBuf, Kustomization> =
            named.filter_map(|path| Some((path.canonicalize().ok()?.parent()?.to_owned(), read(path)?))).collect();
        let bases: HashSet<&PathBuf> = by_folder.values().flat_map(|each| &each.resources).collect();
        let mut to_visit: Vec<(&PathBuf, Option<String>)> =
            by_folder.keys().filter(|folder| !bases.contains(folder)).map(|folder| (folder, None)).collect();
        let mut all = Self::default();
        while let Some((path, outer)) = to_visit.pop() {
            let is_new = all.namespaces.entry(path.clone()).or_default().insert(outer.clone());
            if let Some(inner) = by_folder.get(path).filter(|_| is_new) {
                let namespace = outer.or(inner.namespace.clone());
                to_visit.extend(inner.resources.iter().map(|resource| (resource, namespace.clone())));
            }
        }
        all.patches = by_folder.into_values().flat_map(|each| each.patches).collect();
        all
    }

    pub fn is_patch(&self, file: &Path) -> bool {
        file.canonicalize().is_ok_and(|file| self.patches.contains(&file))
    }

    /// One for each way in which the file is deployed. `None` leaves its objects where they say.
    pub fn namespaces_of(&self, file: &Path) -> Vec<Option<&str>> {
        let listed = file.canonicalize().ok().and_then(|file| self.namespaces.get(&file));
        listed.map_or(vec![None], |namespaces| namespaces.iter().map(Option::as_deref).collect())
    }
}

fn read(path: &Path) -> Option<Kustomization> {
    let document = yaml::documents::<Value>(&text::decode(&reload::read(path, MAX_BYTES).ok()?).ok()?).ok()?.pop()?;
    let paths = |keys: [&str; 3]| {
        let entries = keys.into_iter().filter_map(|key| document[key].as_array()).flatten();
        let names = entries.filter_map(|entry| entry.as_str().or(entry["path"].as_str()));
        names.filter_map(|name| path.with_file_name(name).canonicalize().ok()).collect()
    };
    Some(Kustomization {
        namespace: document["namespace"].as_str().filter(|name| !name.is_empty()).map(str::to_owned),
        resources: paths(["resources", "bases", "components"]),
        patches: paths(["patches", "patchesStrategicMerge", "patchesJson6902"]),
    })
}
