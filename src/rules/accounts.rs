//! The accounts that a job may not name.

use super::action::{Offence, Reason};
use super::condition::{Condition, all, any, not};
use super::field::Field;
use super::identity::{Roles, runs_jobs_here};
use crate::policy::Pool;

/// By pool.
pub fn offences(pools: &[Pool], roles: &[Roles]) -> Vec<Vec<Offence>> {
    let is_job = any(roles.iter().map(|roles| roles.job.clone()));
    let is_its_own = any(pools.iter().filter(|pool| !pool.jobs.projects.is_empty()).map(|pool| {
        let claims = pool.jobs.projects.iter().map(|project| format!("{}/{}", project.id, project.service_account));
        all([roles[pool.index].job.clone(), Field::Claim.is(claims)])
    }));
    let has_no_claim = all([Condition::IsCreation, is_job, not(is_its_own)]).shared("noClaim");
    let of_pool = |pool: &Pool| {
        let reserved = (!pool.jobs.projects.is_empty()).then(|| Offence {
            reason: Reason::AccountReserved,
            field: "spec.serviceAccountName",
            verb: "is an account that",
            object: format!("pool \"{}\" reserves for another project", pool.name),
            says: Field::Account.is(pool.jobs.projects.iter().map(|project| &project.service_account)),
            counts: all([any(pool.runners.iter().map(runs_jobs_here)), has_no_claim.clone()]),
        });
        reserved.into_iter().collect()
    };
    pools.iter().map(of_pool).collect()
}
