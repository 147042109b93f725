//! Whether a job can choose a namespace in which its pool's limits do not hold.

use std::collections::BTreeSet;

use regex::Regex;

use super::item::{Item, advice, fail};
use crate::cluster::Cluster;
use crate::engine::decide::{KnownAccounts, Snapshot};
use crate::engine::policy::{Pattern, Policy};
use crate::engine::rules::{entries_for, is_listed};
use crate::engine::text::some_of;
use crate::gitlab::runner::{Executor, Manager};

const REMEDY: &str = "Have namespace_overwrite_allowed match only the runner's job namespaces, from ^ to $.";

/// `uncalled` are the namespaces whose pods are never sent to the webhook.
pub async fn examine(
    cluster: &Cluster,
    snapshot: &Snapshot,
    managers: &[Manager],
    uncalled: &[String],
) -> anyhow::Result<Vec<Item>> {
    let policy = &snapshot.rules.policy;
    let mut namespaces: BTreeSet<&str> = uncalled.iter().map(String::as_str).collect();
    namespaces.extend(policy.exempt.namespaces.iter().map(Pattern::as_str).filter(|name| !name.contains('*')));
    if let KnownAccounts::Listed(accounts) = &snapshot.accounts {
        namespaces.extend(accounts.namespaces());
    }
    let is_free =
        |name: &&str| uncalled.iter().any(|it| it == name) || Pattern::any_matches(&policy.exempt.namespaces, name);

    let mut items = Vec::new();
    for (manager, executor) in managers.iter().flat_map(Manager::entries) {
        let Some(allowed) = executor.nameable_namespaces.as_ref() else { continue };
        if !is_listed(policy, &manager.user(), manager.next_job_namespace(executor)) {
            continue;
        }
        // An expression that we cannot read may match anything.
        let allowed = Regex::new(allowed).ok();
        let nameable = namespaces.iter().copied().filter(|name| allowed.as_ref().is_none_or(|it| it.is_match(name)));
        let (free, held): (Vec<&str>, Vec<&str>) = nameable.partition(is_free);
        items.extend(to_free_namespaces(cluster, manager, &free).await?);
        items.extend(to_other_pools(policy, manager, executor, &held));
    }
    Ok(items)
}

async fn to_free_namespaces(cluster: &Cluster, manager: &Manager, free: &[&str]) -> anyhow::Result<Option<Item>> {
    let mut open = Vec::new();
    for namespace in free {
        if cluster.is_allowed(Some(&manager.user()), "create", "pods", namespace).await? {
            open.push(namespace);
        }
    }
    let lead =
        format!("the jobs of runner {}/{} can choose an exempt or excluded namespace", manager.namespace, manager.name);
    Ok(match (&open[..], free) {
        (_, []) => None,
        ([], _) => {
            Some(advice(format!("{lead}, and only its lack of rights there stops them: {}", some_of(free)), REMEDY))
        }
        _ => Some(fail(format!("{lead}, where no limit holds: {}", some_of(open)), REMEDY)),
    })
}

/// The same account may be listed in another pool, with other job namespaces.
fn to_other_pools(policy: &Policy, manager: &Manager, executor: &Executor, nameable: &[&str]) -> Option<Item> {
    let user = manager.user();
    let home = manager.next_job_namespace(executor);
    let own = policy.pools.iter().filter(|pool| pool.has_limits() && entries_for(pool, &user, home).next().is_some());
    let own: Vec<_> = own.collect();
    let leaves_a_pool = |namespace: &&&str| {
        is_listed(policy, &user, namespace)
            && own.iter().any(|pool| entries_for(pool, &user, namespace).next().is_none())
    };
    let others: Vec<&&str> = nameable.iter().filter(leaves_a_pool).collect();
    let message = format!(
        "the jobs of runner {}/{} can choose a namespace in which another pool's limits hold instead: {}",
        manager.namespace,
        manager.name,
        some_of(&others)
    );
    (!others.is_empty()).then(|| fail(message, REMEDY))
}
