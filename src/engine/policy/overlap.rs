//! Finds policies in which one pool would inject what another rejects.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Error, anyhow};

use super::model::{ARCH_LABEL, Pool, Runner};
use super::syntax::{Pattern, Taint};

/// The pools that reserve each taint or label, by its key and value.
type Owners<'p> = BTreeMap<(&'p str, &'p str), Vec<&'p Pool>>;

/// The index of the injecting pool, and the cause.
pub fn find(pools: &[Pool]) -> Option<(usize, Error)> {
    let (mut accounts, mut taints, mut labels) = (HashMap::new(), Owners::new(), Owners::new());
    for pool in pools {
        for project in &pool.jobs.projects {
            accounts.entry(&project.service_account).or_insert((&pool.name, &project.id));
        }
        pool.taints.iter().for_each(|taint| taints.entry(taint.pair()).or_default().push(pool));
        pool.label.iter().for_each(|label| labels.entry(label_key(&label.key, &label.value)).or_default().push(pool));
    }
    pools.iter().find_map(|pool| {
        let reserved_account = pool.jobs.service_account.clone().and_then(|account| {
            let (owner, id) = *accounts.get(&account)?;
            Some(anyhow!(
                "pool \"{}\" gives every job the account \"{account}\", which pool \"{owner}\" reserves for project {id}",
                pool.name
            ))
        });
        Some((pool.index, reserved_account.or_else(|| reserved_nodes(pool, &taints, &labels))?))
    })
}

/// A job may be given any architecture, since it follows the helper image.
fn label_key<'p>(key: &'p str, value: &'p str) -> (&'p str, &'p str) {
    (key, if key == ARCH_LABEL { "" } else { value })
}

fn reserved_nodes(pool: &Pool, taints: &Owners<'_>, labels: &Owners<'_>) -> Option<Error> {
    let distrusts = |other: &Pool| !pool.runners.iter().all(|own| other.runners.iter().any(|wider| covers(wider, own)));
    let is_own = |pair: (&str, &str)| pool.taints.iter().map(Taint::pair).any(|own| own == pair);
    let by_taint = pool.jobs.tolerations.iter().find_map(|toleration| {
        let is_covered = |(key, value): (&str, &str)| {
            key == toleration.key && (toleration.is_for_any_value() || value == toleration.value)
        };
        let reserved = taints.iter().filter(|(pair, _)| is_covered(**pair) && !is_own(**pair));
        let owner = reserved.flat_map(|(_, owners)| owners).find(|other| distrusts(other))?;
        Some((toleration.to_string(), owner))
    });
    let selected = pool.jobs.node_selector.iter().map(|label| label_key(&label.key, &label.value));
    let by_label = selected.chain(pool.jobs.arch.map(|arch| label_key(ARCH_LABEL, arch))).find_map(|key| {
        let owner = labels.get(&key)?.iter().find(|other| other.label != pool.label && distrusts(other))?;
        Some((owner.label.as_ref()?.to_string(), owner))
    });
    let (mark, owner) = by_taint.or(by_label)?;
    let (pool, owner) = (&pool.name, &owner.name);
    Some(anyhow!(
        "the jobs of pool \"{pool}\" would get {mark}, which pool \"{owner}\" reserves; list the same runners in \
        that pool too"
    ))
}

/// A `*` in the narrower pattern can only be matched by a `*`, so matching its text is enough.
fn covers(wider: &Runner, narrower: &Runner) -> bool {
    let namespaces_covered = match &wider.job_namespaces {
        None => narrower.job_namespaces.is_none(),
        Some(patterns) => {
            narrower.job_namespace_patterns().iter().all(|each| Pattern::any_matches(patterns, each.as_str()))
        }
    };
    namespaces_covered
        && Pattern::new(&wider.user()).matches(&narrower.user())
        && wider.pod_labels == narrower.pod_labels
}
