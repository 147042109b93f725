//! Turns edits into one JSON patch that is sure to apply: a patch that does not fails the pod,
//! whatever the failure policy.
//!
//! Operations are written out as they are made. A tree of `Value`s would cost more than the decision.

use std::collections::BTreeSet;

use json_patch::jsonptr::Token;
use serde::Serialize;
use serde_json::json;

use crate::decide::Edit;
use crate::pod::{POOL_LABEL, Pod, Term};
use crate::policy::{Effect, Label};

const PREFERRED: &str = "/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution";
const REQUIRED: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";
/// Enough for a usual injection.
const EXPECTED_BYTES: usize = 1000;

type Built = serde_json::Result<()>;

struct Builder<'r> {
    pod: Pod<'r>,
    json: Vec<u8>,
    created: BTreeSet<String>,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Operation<'a, V> {
    Add { path: &'a str, value: V },
    Remove { path: &'a str },
}

#[derive(Serialize)]
struct Toleration<'a> {
    key: &'a str,
    operator: &'static str,
    value: &'a str,
    effect: Effect,
}

#[derive(Serialize)]
struct Preferred<'a> {
    weight: u8,
    preference: Preference<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Preference<'a> {
    match_expressions: [Requirement<'a>; 1],
}

#[derive(Serialize)]
struct Requirement<'a> {
    key: &'a str,
    operator: &'static str,
    values: [&'a str; 1],
}

/// `None` if nothing is to change: even an empty patch costs the API server milliseconds.
pub fn build<'p>(pod: Pod<'_>, edits: impl Iterator<Item = Edit<'p>>) -> serde_json::Result<Option<Vec<u8>>> {
    let mut builder = Builder { pod, json: Vec::new(), created: BTreeSet::new() };
    for edit in edits {
        builder.apply(edit)?;
    }
    if builder.json.is_empty() {
        return Ok(None);
    }
    builder.json.push(b']');
    Ok(Some(builder.json))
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
                    Toleration { key: &taint.key, operator: "Equal", value: &taint.value, effect: taint.effect };
                self.append("/spec/tolerations", spec.tolerations.is_present(), toleration)
            }
            Edit::Select(key, value) => self.set("/spec/nodeSelector", spec.node_selector.is_present(), key, value),
            Edit::Prefer(label) => {
                self.ensure_node_affinity()?;
                let preference = Preference { match_expressions: [requirement(label, "In")] };
                let is_present = spec.node_affinity().is_some_and(|affinity| affinity.preferred.is_present());
                self.append(PREFERRED, is_present, Preferred { weight: 100, preference })
            }
            Edit::Avoid(label) => self.avoid(label),
            Edit::Account(name) => {
                if !spec.service_account.is_empty() {
                    self.add("/spec/serviceAccount", name)?;
                }
                self.add("/spec/serviceAccountName", name)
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
                    self.remove(&format!("/spec/{field}/{index}/volumeMounts/{mount}"))?;
                }
            }
        }
        self.remove(&format!("/spec/volumes/{volume}"))
    }

    fn ensure_node_affinity(&mut self) -> Built {
        self.ensure("/spec/affinity", self.pod.spec.affinity.is_some(), json!({}))?;
        self.ensure("/spec/affinity/nodeAffinity", self.pod.spec.node_affinity().is_some(), json!({}))
    }

    /// Creates a parent that neither the pod nor an earlier operation has.
    fn ensure(&mut self, path: &str, in_pod: bool, empty: impl Serialize) -> Built {
        if in_pod || !self.created.insert(path.to_owned()) {
            return Ok(());
        }
        self.add(path, empty)
    }

    fn set(&mut self, map: &str, in_pod: bool, key: &str, value: &str) -> Built {
        self.ensure(map, in_pod, json!({}))?;
        self.add(&[map, "/", Token::new(key).encoded()].concat(), value)
    }

    fn append(&mut self, list: &str, in_pod: bool, item: impl Serialize) -> Built {
        self.ensure(list, in_pod, json!([]))?;
        self.add(&[list, "/-"].concat(), item)
    }

    fn add(&mut self, path: &str, value: impl Serialize) -> Built {
        self.write(Operation::Add { path, value })
    }

    fn remove(&mut self, path: &str) -> Built {
        self.write::<()>(Operation::Remove { path })
    }

    fn write<V: Serialize>(&mut self, operation: Operation<'_, V>) -> Built {
        if self.json.is_empty() {
            self.json.reserve(EXPECTED_BYTES);
            self.json.push(b'[');
        } else {
            self.json.push(b',');
        }
        serde_json::to_writer(&mut self.json, &operation)
    }
}

fn requirement<'a>(label: &'a Label, operator: &'static str) -> Requirement<'a> {
    Requirement { key: &label.key, operator, values: [&label.value] }
}
