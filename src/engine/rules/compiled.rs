//! Every rule of one policy.

use super::action::RejectionRule;
use super::condition::{Condition, all, any};
use super::confinement::{self, Confinement};
use super::field::Field;
use super::identity::{Identity, Roles};
use super::injection::{self, Injection};
use super::nodes::{self, Guard};
use super::subject::Subject;
use super::{accounts, exceptions};
use crate::engine::pod::POOL_LABEL;
use crate::engine::policy::{Exception, Pattern, Policy, Pool};

#[derive(Debug)]
pub struct Rules {
    pub policy: Policy,
    pub identity: Identity,
    /// Some pool in `enforce` mode confines this job.
    pub is_confined: Condition,
    /// How many taints and labels a pod is held against.
    pub marks: usize,
    pools: Vec<PoolRules>,
    exceptions: Vec<Condition>,
}

#[derive(Debug)]
pub struct PoolRules {
    pub roles: Roles,
    pub injections: Vec<Injection>,
    pub nodes: Guard,
    pub accounts: Vec<RejectionRule>,
    pub confinement: Confinement,
    /// Exceptions open the nodes, and never an account.
    pub is_excepted: Condition,
}

impl Rules {
    pub fn new(policy: Policy) -> Self {
        let identity = Identity::new(&policy);
        let roles: Vec<Roles> = policy.pools.iter().map(|pool| identity.roles(pool)).collect();
        let confinements = confinement::rules(&policy, &identity, &roles);
        let is_confined = confinement::is_confined(&policy.pools, &confinements);
        let gets_label: Vec<Condition> =
            confinements.iter().map(|each| all([each.may_host.clone(), is_confined.clone()])).collect();
        let guards = nodes::guards(&policy.pools, &identity, &roles, &gets_label);
        let limits = guards.into_iter().zip(accounts::rejection_rules(&policy.pools, &roles)).zip(confinements);

        let runs_as = |pattern: &Pattern| Field::Account.is([pattern]);
        let exceptions: Vec<Condition> =
            policy.exceptions.iter().map(|each| exceptions::matches(each, runs_as)).collect();
        let live = || policy.exceptions.iter().zip(exceptions.iter().cloned()).filter(|(each, _)| !each.has_expired);
        let everywhere =
            any(live().filter(|(each, _)| each.pools.is_none()).map(|(_, matches)| matches)).shared("excepted");
        let mut by_pool = vec![vec![everywhere]; policy.pools.len()];
        for (exception, matches) in live() {
            exception.pools.iter().flatten().for_each(|index| by_pool[*index].push(matches.clone()));
        }

        let pools = policy.pools.iter().zip(roles).zip(limits);
        let pools = pools.map(|((pool, roles), ((nodes, accounts), confinement))| PoolRules {
            injections: injection::list(&policy, pool, &roles),
            is_excepted: any(std::mem::take(&mut by_pool[pool.index])),
            roles,
            nodes,
            accounts,
            confinement,
        });
        let marks = policy.pools.iter().map(|pool| pool.taints.len() + 1).sum();
        Self { pools: pools.collect(), exceptions, marks, identity, is_confined, policy }
    }

    pub fn pools(&self) -> impl Iterator<Item = (&Pool, &PoolRules)> + Clone {
        self.policy.pools.iter().zip(&self.pools)
    }

    /// For a stored pod, which does not name its creator: of the pools whose job it may be, the one that labelled it.
    pub fn pool_of_job(&self, subject: &Subject<'_>) -> Option<&Pool> {
        let pools = self.pools().filter(|(_, rules)| rules.roles.job.holds(subject)).map(|(pool, _)| pool);
        pools.min_by_key(|pool| subject.pod.label(POOL_LABEL) != Some(&pool.name))
    }

    /// The exceptions that let this pod onto the pool's nodes, or did until they expired.
    pub fn exceptions(&self, pool: &Pool, subject: &Subject<'_>) -> impl Iterator<Item = &Exception> {
        let all = self.policy.exceptions.iter().zip(&self.exceptions);
        all.filter(move |(each, matches)| each.covers(pool) && matches.holds(subject)).map(|(exception, _)| exception)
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
