//! Turns edits into one JSON patch that is sure to apply: a patch that does not fails the pod,
//! whatever the failure policy.

use itertools::Itertools;
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation};
use serde_json::{Value, json};

use crate::engine::pod::{CONFINED_LABEL, Pod, Term, native_record};
use crate::engine::policy::{ARCH_LABEL, Label, Policy};
use crate::engine::rules::Edit;

struct Builder<'r> {
    pod: Pod<'r>,
    operations: Vec<PatchOperation>,
    /// The parents that earlier operations have added.
    created: Vec<&'static str>,
}

pub fn build<'e>(pod: Pod<'_>, edits: impl Iterator<Item = &'e Edit>) -> Patch {
    let mut builder = Builder { pod, operations: Vec::new(), created: Vec::new() };
    // Kept for the end, so that fifty pools with one key cost the scheduler one requirement.
    let (mut required, mut avoided) = (Vec::new(), Vec::new());
    let Pod { metadata, spec } = pod;
    // The API server's own injection adds the pool's preference first, and the pod must come out the same.
    let mut edits: Vec<&Edit> = edits.collect();
    edits.sort_by_key(|edit| matches!(edit, Edit::Prefer(label) if label.key == ARCH_LABEL));
    for edit in edits {
        match edit {
            Edit::Label(label) => {
                builder.ensure("metadata", metadata.is_some());
                builder.set("metadata/labels", metadata.is_some_and(|metadata| metadata.labels.is_present()), label);
            }
            Edit::Annotation(entry) => {
                builder.ensure("metadata", metadata.is_some());
                builder.set("metadata/annotations", metadata.is_some_and(|it| it.annotations.is_present()), entry);
            }
            Edit::Tolerate(_) => builder.append("spec/tolerations", spec.tolerations.is_present(), edit.value()),
            Edit::Select(label) => builder.set("spec/nodeSelector", spec.node_selector.is_present(), label),
            Edit::Prefer(_) => {
                builder.ensure_node_affinity();
                let is_present = spec.node_affinity().is_some_and(|each| each.preferred.is_present());
                builder.append(Edit::PREFERRED, is_present, edit.value());
            }
            Edit::Require(..) => required.push(edit.value()),
            Edit::Avoid(label) => avoided.push(label),
            Edit::Account(name) => {
                if !spec.service_account.is_empty() {
                    builder.add(pointer("spec/serviceAccount"), json!(name));
                }
                builder.add(pointer("spec/serviceAccountName"), json!(name));
            }
            Edit::PullSecret(_) => {
                builder.append("spec/imagePullSecrets", spec.image_pull_secrets.is_present(), edit.value());
            }
            Edit::DropToken => builder.drop_token(),
        }
    }
    avoided.sort_unstable();
    avoided.dedup();
    if !required.is_empty() || !avoided.is_empty() {
        builder.require(|term| [required.clone(), requirements_against(&avoided, term)].concat());
    }
    Patch(builder.operations)
}

/// For a pod that the API server has injected: what is left to do to `pod`, which its runner sent as `sent`.
pub fn finish<'e>(
    policy: &Policy,
    pod: Pod<'_>,
    sent: Pod<'_>,
    edits: impl Iterator<Item = &'e Edit> + Clone,
) -> Patch {
    let mut patch = build(pod, edits.clone().filter(|edit| !edit.is_in(pod)));

    // The API server picks an architecture, and the pool that confines a job, without knowing whether that leaves it a node.
    let is_moved = edits.clone().any(|edit| matches!(edit, Edit::Label(label) if label.key == CONFINED_LABEL));
    let left_pool = policy.pools.iter().find(|pool| is_moved && pod.label(CONFINED_LABEL) == Some(&pool.name));
    let pool_key = left_pool.and_then(|pool| pool.label.as_ref()).map(|label| label.key.as_str());
    for key in [ARCH_LABEL].into_iter().chain(pool_key).dedup() {
        let was_added = pod.spec.node_selector.get(key).is_some() && sent.spec.node_selector.get(key).is_none();
        if was_added && !edits.clone().filter_map(Edit::selector).any(|label| label.key == key) {
            patch.0.push(removal(pointer("spec/nodeSelector").with_trailing_token(key)));
        }
    }
    // A patch for the record alone would cost the API server as much as the injection.
    if !patch.is_empty() {
        patch.0.push(removal(pointer("metadata/annotations").with_trailing_token(native_record::ANNOTATION)));
    }
    patch
}

impl Builder<'_> {
    fn require(&mut self, lacking_in: impl Fn(&Term<'_>) -> Vec<Value>) {
        let Some(terms) = self.pod.spec.required_terms() else {
            self.ensure_node_affinity();
            let term = json!({"matchExpressions": lacking_in(&Term::default())});
            return self.add(pointer(Edit::REQUIRED), json!({"nodeSelectorTerms": [term]}));
        };
        // An empty term matches no node, and would match nearly all with a requirement added.
        for (index, term) in terms.iter().enumerate().filter(|(_, term)| !term.is_empty()) {
            let list = pointer(&format!("{}/nodeSelectorTerms/{index}/matchExpressions", Edit::REQUIRED));
            if term.match_expressions.is_present() {
                lacking_in(term).into_iter().for_each(|each| self.add(list.with_trailing_token("-"), each));
            } else {
                self.add(list, lacking_in(term).into());
            }
        }
    }

    fn drop_token(&mut self) {
        let spec = self.pod.spec;
        let Some(volume) = spec.token_volume() else { return };
        let mut remove = |path: String| self.operations.push(removal(pointer(&path)));
        for (field, containers) in [("initContainers", &spec.init_containers), ("containers", &spec.containers)] {
            for (index, container) in containers.iter().enumerate() {
                // Last first, so that a removal does not shift the next one.
                let mounts = container.volume_mounts.iter().enumerate().rev();
                for (mount, _) in mounts.filter(|(_, mount)| mount.name == spec.volumes[volume].name) {
                    remove(format!("spec/{field}/{index}/volumeMounts/{mount}"));
                }
            }
        }
        remove(format!("spec/volumes/{volume}"));
    }

    fn ensure_node_affinity(&mut self) {
        self.ensure("spec/affinity", self.pod.spec.affinity.is_some());
        self.ensure("spec/affinity/nodeAffinity", self.pod.spec.node_affinity().is_some());
    }

    fn exists(&self, parent: &'static str, in_pod: bool) -> bool {
        in_pod || self.created.contains(&parent)
    }

    fn ensure(&mut self, object: &'static str, in_pod: bool) {
        if !self.exists(object, in_pod) {
            self.create(object, json!({}));
        }
    }

    fn set(&mut self, map: &'static str, in_pod: bool, Label { key, value }: &Label) {
        if self.exists(map, in_pod) {
            self.add(pointer(map).with_trailing_token(key), json!(value));
        } else {
            self.create(map, json!({key: value}));
        }
    }

    fn append(&mut self, list: &'static str, in_pod: bool, item: Value) {
        if self.exists(list, in_pod) {
            self.add(pointer(list).with_trailing_token("-"), item);
        } else {
            self.create(list, Value::Array(vec![item]));
        }
    }

    fn create(&mut self, parent: &'static str, value: Value) {
        self.created.push(parent);
        self.add(pointer(parent), value);
    }

    fn add(&mut self, path: PointerBuf, value: Value) {
        self.operations.push(PatchOperation::Add(AddOperation { path, value }));
    }
}

fn removal(path: PointerBuf) -> PatchOperation {
    PatchOperation::Remove(RemoveOperation { path })
}

fn pointer(path: &str) -> PointerBuf {
    // Paths are our own words and numbers. A pod's keys are appended as tokens.
    PointerBuf::parse(["/", path].concat()).unwrap_or_default()
}

/// One requirement for each key of the sorted `labels`, without what `term` says already.
fn requirements_against(labels: &[&Label], term: &Term<'_>) -> Vec<Value> {
    let requirements = labels.chunk_by(|a, b| a.key == b.key).filter_map(|of_one_key| {
        let values: Vec<&str> =
            of_one_key.iter().filter(|label| !term.avoids(label)).map(|label| &*label.value).collect();
        (!values.is_empty()).then(|| Edit::requirement(&of_one_key[0].key, "NotIn", &values))
    });
    requirements.collect()
}
