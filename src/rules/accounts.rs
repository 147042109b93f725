//! The accounts that a job may not name.

use super::action::{Reason, RejectionRule};
use super::condition::{Condition, all, any, not};
use super::field::Field;
use super::identity::{Roles, runs_jobs_here, unmatched_jobs};
use crate::policy::Pool;

/// For each pool, the rules on which accounts its jobs may name.
pub fn rejection_rules(pools: &[Pool], roles: &[Roles]) -> Vec<Vec<RejectionRule>> {
    let is_job = any(roles.iter().flat_map(|roles| [roles.job.clone(), roles.by_labelled_runner.clone()]));
    let is_its_own = any(pools.iter().filter(|pool| !pool.jobs.projects.is_empty()).map(|pool| {
        let claims = pool.jobs.projects.iter().map(|project| format!("{}/{}", project.id, project.service_account));
        all([roles[pool.index].job.clone(), Field::Claim.is(claims)])
    }));
    let is_its_own = is_its_own.shared("ownAccount");
    let has_no_claim = all([Condition::IsCreation, is_job, not(is_its_own.clone())]).shared("noClaim");
    let allows = |pool: &Pool| {
        let allowed = pool.jobs.allowed_accounts.iter().flatten().map(|pattern| pattern.as_str());
        Field::Account.is(allowed.chain(pool.jobs.service_account.as_deref()))
    };
    let is_listed = any(pools.iter().map(|pool| all([allows(pool), roles[pool.index].job.clone()])));
    let unmatched = unmatched_jobs(roles);
    let is_unlisted = all([Condition::IsCreation, not(is_listed), not(is_its_own)]).shared("unlisted");
    let of_pool = |pool: &Pool| {
        let reserved = (!pool.jobs.projects.is_empty()).then(|| RejectionRule {
            reason: Reason::AccountReserved,
            field: "spec.serviceAccountName",
            verb: "is an account that",
            object: format!("pool \"{}\" reserves for another project", pool.name),
            says: Field::Account.is(pool.jobs.projects.iter().map(|project| &project.service_account)),
            counts: all([any(pool.runners.iter().map(runs_jobs_here)), has_no_claim.clone()]),
        });
        let not_allowed = pool.jobs.allowed_accounts.as_ref().map(|_| RejectionRule {
            reason: Reason::AccountNotAllowed,
            field: "spec.serviceAccountName",
            verb: "is not among the jobs.allowedAccounts of",
            object: format!("pool \"{}\"", pool.name),
            says: not(Field::Account.is(["default"])),
            counts: any([
                all([roles[pool.index].job.clone(), is_unlisted.clone()]),
                // No pool vouches for such a job, so each of its runner's pools must allow the account.
                all([unmatched[pool.index].clone(), Condition::IsCreation, not(allows(pool))]),
            ]),
        });
        reserved.into_iter().chain(not_allowed).collect()
    };
    pools.iter().map(of_pool).collect()
}
