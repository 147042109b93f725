//! Every rule of one policy.

use super::accounts;
use super::action::Offence;
use super::identity::{Identity, Roles};
use super::injection::{self, Injection};
use super::nodes::{self, Guard};
use super::subject::Subject;
use crate::policy::{Policy, Pool};

#[derive(Debug)]
pub struct Rules {
    pub policy: Policy,
    pub identity: Identity,
    /// How many taints and labels a pod is held against.
    pub marks: usize,
    pools: Vec<PoolRules>,
}

#[derive(Debug)]
pub struct PoolRules {
    pub roles: Roles,
    pub injections: Vec<Injection>,
    pub nodes: Guard,
    pub accounts: Vec<Offence>,
}

impl Rules {
    pub fn new(policy: Policy) -> Self {
        let identity = Identity::new(&policy);
        let roles: Vec<Roles> = policy.pools.iter().map(|pool| identity.roles(pool)).collect();
        let guards =
            nodes::guards(&policy.pools, &identity, &roles).into_iter().zip(accounts::offences(&policy.pools, &roles));
        let pools = policy.pools.iter().zip(roles).zip(guards).map(|((pool, roles), (nodes, accounts))| PoolRules {
            injections: injection::list(pool, &roles),
            roles,
            nodes,
            accounts,
        });
        let marks = policy.pools.iter().map(|pool| pool.taints.len() + 1).sum();
        Self { pools: pools.collect(), marks, identity, policy }
    }

    pub fn pools(&self) -> impl Iterator<Item = (&Pool, &PoolRules)> + Clone {
        self.policy.pools.iter().zip(&self.pools)
    }

    /// The pool that injects this pod.
    pub fn injector(&self, subject: &Subject<'_>) -> Option<(&Pool, &PoolRules)> {
        if self.identity.is_daemon.holds(subject) || self.identity.goes_anywhere.holds(subject) {
            return None;
        }
        let rank = |rules: &PoolRules| rules.roles.claims.iter().position(|claim| claim.holds(subject));
        self.pools().filter_map(|pool| Some((rank(pool.1)?, pool))).min_by_key(|(rank, _)| *rank).map(|(_, pool)| pool)
    }
}
