//! The accounts that a job may not name.

use super::action::{Reason, RejectionRule};
use super::condition::{Condition, all, any, not};
use super::field::Field;
use super::identity::{Roles, runs_jobs_here, unmatched_jobs};
use crate::engine::policy::Pool;

/// For each pool, the rules on which accounts its jobs may name.
pub fn rejection_rules(pools: &[Pool], roles: &[Roles]) -> Vec<Vec<RejectionRule>> {
    let unmatched = unmatched_jobs(roles);
    let owners = pools.iter().filter(|pool| !pool.jobs.projects.is_empty());
    let is_its_own = any(owners.map(|pool| names_its_own(pool, &roles[pool.index], &unmatched[pool.index])));
    let is_its_own = is_its_own.shared("ownAccount");
    let is_job = any(roles.iter().flat_map(|roles| [roles.job.clone(), roles.by_runner.clone()]));
    let has_no_claim = all([Condition::IsCreation, is_job, not(is_its_own.clone())]).shared("noClaim");
    let is_listed = any(pools.iter().map(|pool| all([allows(pool), roles[pool.index].job.clone()])));
    let is_unlisted = all([Condition::IsCreation, not(is_listed), not(is_its_own.clone())]).shared("unlisted");

    let mut by_pool = Vec::new();
    for (pool, unmatched) in pools.iter().zip(unmatched) {
        let mut rules = Vec::new();
        if !pool.jobs.projects.is_empty() {
            let is_concerned = any(pool.runners.iter().map(runs_jobs_here).chain([unmatched.clone()]));
            rules.push(reserved(pool, all([is_concerned, has_no_claim.clone()])));
        }
        if pool.jobs.allowed_accounts.is_some() {
            let of_own_job = all([roles[pool.index].job.clone(), is_unlisted.clone()]);
            // No pool vouches for such a job, so each of its runner's pools must allow the account.
            let of_unmatched_job = all([unmatched, Condition::IsCreation, not(allows(pool)), not(is_its_own.clone())]);
            rules.push(not_allowed(pool, any([of_own_job, of_unmatched_job])));
        }
        by_pool.push(rules);
    }
    by_pool
}

/// The job names its own project's account. It may in any namespace, unless the pool goes by labels.
fn names_its_own(pool: &Pool, roles: &Roles, unmatched: &Condition) -> Condition {
    let claims = pool.jobs.projects.iter().map(|project| format!("{}/{}", project.id, project.service_account));
    let goes_by_labels = pool.runners.iter().any(|runner| !runner.pod_labels.is_empty());
    let elsewhere = if goes_by_labels { Condition::NEVER } else { unmatched.clone() };
    all([Field::Claim.is(claims), any([roles.job.clone(), elsewhere])])
}

fn allows(pool: &Pool) -> Condition {
    let allowed = pool.jobs.allowed_accounts.iter().flatten().map(|pattern| pattern.as_str());
    Field::Account.is(allowed.chain(pool.jobs.service_account.as_deref()))
}

fn reserved(pool: &Pool, counts: Condition) -> RejectionRule {
    RejectionRule {
        reason: Reason::AccountReserved,
        field: "spec.serviceAccountName",
        verb: "is an account that",
        object: format!("pool \"{}\" reserves for another project", pool.name),
        says: Field::Account.is(pool.jobs.projects.iter().map(|project| &project.service_account)),
        counts,
    }
}

fn not_allowed(pool: &Pool, counts: Condition) -> RejectionRule {
    RejectionRule {
        reason: Reason::AccountNotAllowed,
        field: "spec.serviceAccountName",
        verb: "is not among the jobs.allowedAccounts of",
        object: format!("pool \"{}\"", pool.name),
        says: not(Field::Account.is(["default"])),
        counts,
    }
}
