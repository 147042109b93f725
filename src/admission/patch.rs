//! Turns edits into one JSON patch that is sure to apply: a patch that does not fails the pod,
//! whatever the failure policy.
//!
//! Operations are written out as they are made. A tree of `Value`s would cost more than the decision.

use json_patch::jsonptr::Token;
use serde::{Serialize, Serializer};

use crate::decide::Edit;
use crate::pod::{POOL_LABEL, Pod, Term};
use crate::policy::{Effect, Label};

const PREFERRED: &str = "/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution";
const REQUIRED: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";
/// Enough for a usual injection.
const EXPECTED_BYTES: usize = 1000;

type Built = serde_json::Result<()>;

struct Builder<'p, 'r> {
    pod: Pod<'r>,
    json: Vec<u8>,
    /// The parents that earlier operations have added.
    created: Vec<&'static str>,
    /// Kept for the end, so that fifty pools with one key cost the scheduler one requirement.
    avoided: Vec<&'p Label>,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Operation<'a, V> {
    Add { path: &'a str, value: V },
    Remove { path: &'a str },
}

/// An object with one field.
struct Field<'a, V>(&'a str, V);

#[derive(Serialize)]
struct Empty {}

#[derive(Serialize)]
struct Toleration<'a> {
    key: &'a str,
    operator: &'static str,
    value: &'a str,
    effect: Effect,
}

#[derive(Serialize)]
struct Preferred<P> {
    weight: u8,
    preference: P,
}

#[derive(Serialize)]
struct Requirement<'a, Values> {
    key: &'a str,
    operator: &'static str,
    values: Values,
}

/// `None` if nothing is to change: even an empty patch costs the API server milliseconds.
pub fn build<'p>(pod: Pod<'_>, edits: impl Iterator<Item = Edit<'p>>) -> serde_json::Result<Option<Vec<u8>>> {
    let mut builder = Builder { pod, json: Vec::new(), created: Vec::new(), avoided: Vec::new() };
    for edit in edits {
        builder.apply(edit)?;
    }
    builder.avoid()?;
    if builder.json.is_empty() {
        return Ok(None);
    }
    builder.json.push(b']');
    Ok(Some(builder.json))
}

impl<'p> Builder<'p, '_> {
    fn apply(&mut self, edit: Edit<'p>) -> Built {
        let Pod { metadata, spec } = self.pod;
        match edit {
            Edit::PoolLabel(pool) => {
                self.ensure("/metadata", metadata.is_some())?;
                let has_labels = metadata.is_some_and(|metadata| metadata.labels.is_present());
                self.set("/metadata/labels", has_labels, POOL_LABEL, pool)
            }
            Edit::Tolerate(taint) => {
                let toleration =
                    Toleration { key: &taint.key, operator: "Equal", value: &taint.value, effect: taint.effect };
                self.append("/spec/tolerations", spec.tolerations.is_present(), toleration)
            }
            Edit::Select(key, value) => self.set("/spec/nodeSelector", spec.node_selector.is_present(), key, value),
            Edit::Prefer(label) => {
                self.ensure_node_affinity()?;
                let requirement = Requirement { key: &label.key, operator: "In", values: [&label.value] };
                let preferred = Preferred { weight: 100, preference: Field("matchExpressions", [requirement]) };
                let is_present = spec.node_affinity().is_some_and(|affinity| affinity.preferred.is_present());
                self.append(PREFERRED, is_present, preferred)
            }
            Edit::Avoid(label) => {
                self.avoided.push(label);
                Ok(())
            }
            Edit::Account(name) => {
                if !spec.service_account.is_empty() {
                    self.add("/spec/serviceAccount", name)?;
                }
                self.add("/spec/serviceAccountName", name)
            }
            Edit::PullSecret(name) => {
                self.append("/spec/imagePullSecrets", spec.image_pull_secrets.is_present(), Field("name", name))
            }
            Edit::DropToken => self.drop_token(),
        }
    }

    fn avoid(&mut self) -> Built {
        let mut labels = std::mem::take(&mut self.avoided);
        if labels.is_empty() {
            return Ok(());
        }
        labels.sort_unstable();
        labels.dedup();
        let Some(terms) = self.pod.spec.required_terms() else {
            self.ensure_node_affinity()?;
            let term = Field("matchExpressions", requirements_against(&labels, &Term::default()));
            return self.add(REQUIRED, Field("nodeSelectorTerms", [term]));
        };
        // An empty term matches no node, and would match nearly all with a requirement added.
        for (index, term) in terms.iter().enumerate().filter(|(_, term)| !term.is_empty()) {
            let list = format!("{REQUIRED}/nodeSelectorTerms/{index}/matchExpressions");
            let requirements = requirements_against(&labels, term);
            if term.match_expressions.is_present() {
                requirements.iter().try_for_each(|requirement| self.add(&format!("{list}/-"), requirement))?;
            } else {
                self.add(&list, requirements)?;
            }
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
        self.ensure("/spec/affinity", self.pod.spec.affinity.is_some())?;
        self.ensure("/spec/affinity/nodeAffinity", self.pod.spec.node_affinity().is_some())
    }

    /// Whether neither the pod nor an earlier operation has this parent. The caller must then add it.
    fn must_create(&mut self, path: &'static str, in_pod: bool) -> bool {
        let is_missing = !in_pod && !self.created.contains(&path);
        self.created.extend(is_missing.then_some(path));
        is_missing
    }

    fn ensure(&mut self, object: &'static str, in_pod: bool) -> Built {
        if self.must_create(object, in_pod) { self.add(object, Empty {}) } else { Ok(()) }
    }

    fn set(&mut self, map: &'static str, in_pod: bool, key: &str, value: &str) -> Built {
        if self.must_create(map, in_pod) {
            return self.add(map, Field(key, value));
        }
        self.add(&[map, "/", Token::new(key).encoded()].concat(), value)
    }

    fn append(&mut self, list: &'static str, in_pod: bool, item: impl Serialize) -> Built {
        if self.must_create(list, in_pod) { self.add(list, [item]) } else { self.add(&[list, "/-"].concat(), item) }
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

impl<V: Serialize> Serialize for Field<'_, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([(self.0, &self.1)])
    }
}

/// One requirement for each key of the sorted `labels`, without what `term` says already.
fn requirements_against<'p>(labels: &[&'p Label], term: &Term<'_>) -> Vec<Requirement<'p, Vec<&'p str>>> {
    let is_avoided = |label: &Label| {
        let mut expressions = term.match_expressions.iter();
        expressions.any(|each| *each.key == label.key && each.operator == "NotIn" && !each.accepts(Some(&label.value)))
    };
    let requirements = labels.chunk_by(|a, b| a.key == b.key).filter_map(|of_one_key| {
        let values: Vec<&str> =
            of_one_key.iter().filter(|label| !is_avoided(label)).map(|label| label.value.as_str()).collect();
        (!values.is_empty()).then(|| Requirement { key: &of_one_key[0].key, operator: "NotIn", values })
    });
    requirements.collect()
}
