//! The annotation in which the API server's own injection lists what it added.
//!
//! With it the engine sees the pod as its runner sent it, and so decides and logs the same with and without
//! `injectNatively`. A job's author may be able to forge it, so it can hide nothing that says who a pod is, and no
//! toleration that would be steered.

use super::json::Text;
use super::view::{Object, POOL_LABEL};

pub const ANNOTATION: &str = "runner-gate/injected-natively";
/// A longer record is not ours, and each entry costs a walk through the pod.
const MAX_ENTRIES: usize = 256;

/// A record's entries are these words, each with a colon and any key.
#[derive(Clone, Copy, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    Pool,
    Toleration,
    Selector,
    Preferred,
    Required,
    Account,
}

/// `None` if it has no record.
pub fn undo<'a>(injected: &Object<'a>) -> Option<Object<'a>> {
    let record = injected.metadata.as_ref()?.annotations.get(ANNOTATION)?;
    let (mut metadata, mut spec) = (injected.metadata.clone()?, injected.spec.clone()?);
    metadata.annotations.remove(ANNOTATION);
    let entries = record.split(' ').take(MAX_ENTRIES).filter_map(|entry| entry.split_once(':'));
    for (part, key) in entries.filter_map(|(part, key)| Some((part.parse().ok()?, key))) {
        let affinity = spec.affinity.as_mut().and_then(|affinity| affinity.node_affinity.as_mut());
        match (part, affinity) {
            (Part::Pool, _) => metadata.labels.remove(POOL_LABEL),
            (Part::Toleration, _) => {
                spec.tolerations.retain(|it| {
                    it.operator != "Equal" || !key.split(['=', ':']).eq([&*it.key, &it.value, &it.effect])
                });
            }
            (Part::Selector, _) => spec.node_selector.remove(key),
            (Part::Preferred, Some(affinity)) => affinity.preferred.pop(),
            (Part::Required, Some(affinity)) => drop(affinity.required.take_if(|it| it.node_selector_terms.len() == 1)),
            (Part::Account, _) => {
                (spec.service_account_name, spec.service_account) = (Text::default(), Text::default())
            }
            (Part::Preferred | Part::Required, None) => {}
        }
    }
    Some(Object { metadata: Some(metadata), spec: Some(spec), ..Object::default() })
}
