//! Finds policies in which one pool would inject what another rejects.

use super::{ARCH_LABEL, Pattern, Pool, Runner};

/// The index of the injecting pool, and the cause.
pub fn find(pools: &[Pool]) -> Option<(usize, String)> {
    pools.iter().find_map(|pool| {
        let cause =
            pools.iter().find_map(|other| reserved_account(pool, other).or_else(|| reserved_nodes(pool, other)))?;
        Some((pool.index, cause))
    })
}

fn reserved_account(pool: &Pool, other: &Pool) -> Option<String> {
    let account = pool.jobs.service_account.as_ref()?;
    let project = other.jobs.projects.iter().find(|project| project.service_account == *account)?;
    Some(format!(
        "pool \"{}\" gives every job the account \"{account}\", which pool \"{}\" reserves for project {}",
        pool.name, other.name, project.id
    ))
}

fn reserved_nodes(pool: &Pool, other: &Pool) -> Option<String> {
    let taint = pool.jobs.tolerations.iter().find(|taint| other.reserves_taint(taint) && !pool.reserves_taint(taint));
    let label = other.label.as_ref().filter(|label| {
        let selected = pool.jobs.node_selector.contains(label) || (label.key == ARCH_LABEL && pool.jobs.arch.is_some());
        selected && pool.label.as_ref() != Some(label)
    });
    let mark = taint.map(ToString::to_string).or(label.map(ToString::to_string))?;
    let trusted = pool.runners.iter().all(|runner| other.runners.iter().any(|wider| covers(wider, runner)));
    (!trusted).then(|| {
        format!(
            "the jobs of pool \"{}\" would get {mark}, which pool \"{}\" reserves; list the same runners in that pool too",
            pool.name, other.name
        )
    })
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
        && wider.is_account(narrower.namespace.as_str(), narrower.service_account.as_str())
        && wider.pod_labels == narrower.pod_labels
}
