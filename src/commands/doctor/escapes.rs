//! Whether a job can choose a namespace in which its pool's limits do not hold.

use std::collections::BTreeSet;

use regex::Regex;

use super::item::{Item, advice, fail};
use crate::cluster::Cluster;
use crate::engine::decide::{KnownAccounts, Snapshot};
use crate::engine::policy::{Pattern, Policy};
use crate::engine::rules::{entries_for, is_listed};
use crate::engine::text::some_of;
use crate::gitlab::runner::{NextJob, Overwrite};

const REMEDY: &str = "Have namespace_overwrite_allowed match only the runner's job namespaces, from ^ to $.";

pub async fn examine(cluster: &Cluster, snapshot: &Snapshot, jobs: &[NextJob<'_>]) -> anyhow::Result<Vec<Item>> {
    let policy = &snapshot.rules.policy;
    let mut namespaces = BTreeSet::new();
    namespaces.extend(policy.exempt.namespaces.iter().map(Pattern::as_str).filter(|name| !name.contains('*')));
    if let KnownAccounts::Listed(accounts) = &snapshot.accounts {
        namespaces.extend(accounts.namespaces());
    }
    let is_free = |name: &&str| Pattern::any_matches(&policy.exempt.namespaces, name);

    let mut items = Vec::new();
    for job in jobs {
        let Some(allowed) = job.executor.allows(Overwrite::Namespace) else { continue };
        if !is_listed(policy, &job.user, job.namespace) {
            continue;
        }
        // An expression that we cannot read may match anything.
        let allowed = Regex::new(allowed).ok();
        let nameable = namespaces.iter().copied().filter(|name| allowed.as_ref().is_none_or(|it| it.is_match(name)));
        let (free, held): (Vec<&str>, Vec<&str>) = nameable.partition(is_free);
        items.extend(to_free_namespaces(cluster, job, &free).await?);
        items.extend(to_other_pools(policy, job, &held));
    }
    Ok(items)
}

async fn to_free_namespaces(cluster: &Cluster, job: &NextJob<'_>, free: &[&str]) -> anyhow::Result<Option<Item>> {
    let mut open = Vec::new();
    for namespace in free {
        if cluster.is_allowed(Some(&job.user), "create", "pods", namespace).await? {
            open.push(namespace);
        }
    }
    let lead = format!("the jobs of runner {} can choose an exempt or excluded namespace", job.runner());
    Ok(match (&open[..], free) {
        (_, []) => None,
        ([], _) => {
            Some(advice(format!("{lead}, and only its lack of rights there stops them: {}", some_of(free)), REMEDY))
        }
        _ => Some(fail(format!("{lead}, where no limit holds: {}", some_of(open)), REMEDY)),
    })
}

/// The same account may be listed in another pool, with other job namespaces.
fn to_other_pools(policy: &Policy, job: &NextJob<'_>, nameable: &[&str]) -> Option<Item> {
    let NextJob { user, namespace: home, .. } = job;
    let own = policy.pools.iter().filter(|pool| pool.has_limits() && entries_for(pool, user, home).next().is_some());
    let own: Vec<_> = own.collect();
    let leaves_a_pool = |namespace: &&&str| {
        is_listed(policy, user, namespace) && own.iter().any(|pool| entries_for(pool, user, namespace).next().is_none())
    };
    let others: Vec<&&str> = nameable.iter().filter(leaves_a_pool).collect();
    let message = format!(
        "the jobs of runner {} can choose a namespace in which another pool's limits hold instead: {}",
        job.runner(),
        some_of(&others)
    );
    (!others.is_empty()).then(|| fail(message, REMEDY))
}
