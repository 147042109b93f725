//! Turns edits into one JSON patch that is sure to apply: a patch that does not fails the pod,
//! whatever the failure policy.

use std::collections::BTreeSet;

use json_patch::jsonptr::{ParseError, PointerBuf, Token};
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation};
use serde_json::{Value, json};

use crate::decide::Edit;
use crate::pod::{POOL_LABEL, Pod, Term};
use crate::policy::Label;

const PREFERRED: &str = "/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution";
const REQUIRED: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";

type Built = Result<(), ParseError>;

struct Builder<'r> {
    pod: Pod<'r>,
    operations: Vec<PatchOperation>,
    created: BTreeSet<String>,
}

pub fn build<'p>(pod: Pod<'_>, edits: impl Iterator<Item = Edit<'p>>) -> Result<Patch, ParseError> {
    let mut builder = Builder { pod, operations: Vec::new(), created: BTreeSet::new() };
    for edit in edits {
        builder.apply(edit)?;
    }
    Ok(Patch(builder.operations))
}

impl Builder<'_> {
    fn apply(&mut self, edit: Edit<'_>) -> Built {
        let Pod { metadata, spec } = self.pod;
        match edit {
            Edit::PoolLabel(pool) => {
                self.ensure("/metadata", metadata.is_some(), json!({}))?;
                self.set(
                    "/metadata/labels",
                    metadata.is_some_and(|metadata| metadata.labels.is_present()),
                    POOL_LABEL,
                    pool,
                )
            }
            Edit::Tolerate(taint) => {
                let toleration =
                    json!({"key": taint.key, "operator": "Equal", "value": taint.value, "effect": taint.effect});
                self.append("/spec/tolerations", spec.tolerations.is_present(), toleration)
            }
            Edit::Select(key, value) => self.set("/spec/nodeSelector", spec.node_selector.is_present(), key, value),
            Edit::Prefer(label) => {
                self.ensure_node_affinity()?;
                let term = object([("matchExpressions", Value::Array(vec![requirement(label, "In")]))]);
                let is_present = spec.node_affinity().is_some_and(|affinity| affinity.preferred.is_present());
                self.append(PREFERRED, is_present, object([("weight", json!(100)), ("preference", term)]))
            }
            Edit::Avoid(label) => self.avoid(label),
            Edit::Account(name) => {
                if !spec.service_account.is_empty() {
                    self.add("/spec/serviceAccount".to_owned(), json!(name))?;
                }
                self.add("/spec/serviceAccountName".to_owned(), json!(name))
            }
            Edit::PullSecret(name) => {
                self.append("/spec/imagePullSecrets", spec.image_pull_secrets.is_present(), json!({"name": name}))
            }
            Edit::DropToken => self.drop_token(),
        }
    }

    fn avoid(&mut self, label: &Label) -> Built {
        let expressions = |index: usize| format!("{REQUIRED}/nodeSelectorTerms/{index}/matchExpressions");
        let Some(terms) = self.pod.spec.required_terms() else {
            self.ensure_node_affinity()?;
            self.ensure(REQUIRED, false, json!({"nodeSelectorTerms": [{"matchExpressions": []}]}))?;
            return self.append(&expressions(0), true, requirement(label, "NotIn"));
        };
        // An empty term matches no node, and would match nearly all with a requirement added.
        let needs_it = |term: &Term<'_>| {
            !term.is_empty()
                && !term.match_expressions.iter().any(|each| each.is_only(&label.key, "NotIn", &label.value))
        };
        for (index, term) in terms.iter().enumerate().filter(|(_, term)| needs_it(term)) {
            self.append(&expressions(index), term.match_expressions.is_present(), requirement(label, "NotIn"))?;
        }
        Ok(())
    }

    fn drop_token(&mut self) -> Built {
        let spec = self.pod.spec;
        let Some(volume) = spec.token_volume() else { return Ok(()) };
        for (field, containers) in [("initContainers", &spec.init_containers), ("containers", &spec.containers)] {
            for (index, container) in containers.iter().enumerate() {
                // Last first, so that a removal does not shift the next one.
                let mounts = container.volume_mounts.iter().enumerate().rev();
                for (mount, _) in mounts.filter(|(_, mount)| mount.name == spec.volumes[volume].name) {
                    self.remove(format!("/spec/{field}/{index}/volumeMounts/{mount}"))?;
                }
            }
        }
        self.remove(format!("/spec/volumes/{volume}"))
    }

    fn ensure_node_affinity(&mut self) -> Built {
        self.ensure("/spec/affinity", self.pod.spec.affinity.is_some(), json!({}))?;
        self.ensure("/spec/affinity/nodeAffinity", self.pod.spec.node_affinity().is_some(), json!({}))
    }

    /// Creates a parent that neither the pod nor an earlier operation has.
    fn ensure(&mut self, path: &str, in_pod: bool, empty: Value) -> Built {
        if in_pod || !self.created.insert(path.to_owned()) {
            return Ok(());
        }
        self.add(path.to_owned(), empty)
    }

    fn set(&mut self, map: &str, in_pod: bool, key: &str, value: &str) -> Built {
        self.ensure(map, in_pod, json!({}))?;
        self.add([map, "/", Token::new(key).encoded()].concat(), json!(value))
    }

    fn append(&mut self, list: &str, in_pod: bool, item: Value) -> Built {
        self.ensure(list, in_pod, json!([]))?;
        self.add([list, "/-"].concat(), item)
    }

    fn add(&mut self, path: String, value: Value) -> Built {
        self.operations.push(PatchOperation::Add(AddOperation { path: PointerBuf::try_from(path)?, value }));
        Ok(())
    }

    fn remove(&mut self, path: String) -> Built {
        self.operations.push(PatchOperation::Remove(RemoveOperation { path: PointerBuf::try_from(path)? }));
        Ok(())
    }
}

fn requirement(label: &Label, operator: &str) -> Value {
    json!({"key": label.key, "operator": operator, "values": [label.value]})
}

/// Unlike `json!`, takes its values without copying them.
fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    fields.into_iter().collect()
}
