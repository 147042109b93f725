//! Pools that could each take the same pod, though only one injects it.

use anyhow::{Error, anyhow};

use super::error::contradiction;
use super::model::{Mode, Placement, Policy, Pool, Runner};
use super::syntax::Pattern;

impl Policy {
    /// The pools whose pause pods look like this one's, and would be placed otherwise.
    pub fn pause_rivals<'p>(&'p self, pool: &'p Pool) -> impl Iterator<Item = &'p Pool> {
        let unlabelled = |pool: &'p Pool| pool.runners.iter().filter(|runner| runner.pod_labels.is_empty());
        let is_lookalike = move |its: &Runner| {
            unlabelled(pool).any(|own| share_a_namespace(own, its))
                && !unlabelled(pool).any(|own| (&own.namespace, &own.name) == (&its.namespace, &its.name))
        };
        let differs = |other: &&Pool| other.jobs.arch != pool.jobs.arch || !other.selectors().eq(pool.selectors());
        self.pools.iter().filter(differs).filter(move |other| unlabelled(other).any(is_lookalike))
    }

    /// Warns of each pool in audit mode that may take jobs from one that would inject them.
    pub fn shadows(&self) -> impl Iterator<Item = String> {
        self.pools.iter().filter(|pool| pool.mode == Mode::Audit).filter_map(|pool| {
            let mut injecting = self.pools.iter().filter(|other| other.mode != Mode::Audit);
            let other = injecting.find(|other| may_take_jobs_from(pool, other))?;
            Some(format!(
                "pool \"{}\" is in audit mode, so any job that it takes from pool \"{}\" is not injected at all",
                pool.name, other.name
            ))
        })
    }
}

/// The index of a pool whose jobs could not be confined as it, or another of their pools, asks.
pub(super) fn against_confinement(pools: &[Pool]) -> Option<(usize, Error)> {
    let confining = pools.iter().filter(|pool| pool.confines());
    confining.flat_map(|pool| pools.iter().map(move |other| (pool, other))).find_map(|(pool, other)| {
        let label = pool.label.as_ref()?;
        let cause = match other.jobs.node_selector.iter().find(|each| each.key == label.key && *each != label) {
            Some(selector) => contradiction(selector, label),
            None if other.has_nodes() && other.label.is_none() => anyhow!(
                "pool \"{}\" confines jobs that may also use this pool's nodes, so this pool needs a nodes.label",
                pool.name
            ),
            None => return None,
        };
        pool.shares_jobs_with(other).then_some((other.index, cause))
    })
}

impl Pool {
    pub fn shares_jobs_with(&self, other: &Self) -> bool {
        self.runners.iter().any(|own| other.runners.iter().any(|its| share_jobs(own, its)))
    }
}

fn may_take_jobs_from(pool: &Pool, other: &Pool) -> bool {
    let may_go_first = pool.index < other.index || [pool.placement, other.placement].contains(&Placement::Manual);
    may_go_first && pool.shares_jobs_with(other)
}

fn share_jobs(own: &Runner, its: &Runner) -> bool {
    let agrees = |(key, value): &(String, Pattern)| {
        its.pod_labels.iter().all(|(its_key, its_value)| key != its_key || value.overlaps(its_value))
    };
    let homes = own.namespace.as_ref().zip(its.namespace.as_ref());
    own.name.overlaps(&its.name)
        && homes.is_none_or(|(home, its_home)| home.overlaps(its_home))
        && share_a_namespace(own, its)
        && own.pod_labels.iter().all(agrees)
}

fn share_a_namespace(own: &Runner, its: &Runner) -> bool {
    own.job_namespace_patterns().iter().any(|own| its.job_namespace_patterns().iter().any(|its| own.overlaps(its)))
}
