//! Which jobs must stay on their pools' nodes, and whose nodes those are.

use super::action::{Action, Reason, RejectionRule};
use super::condition::{Condition, all, any, not};
use super::exceptions;
use super::field::Field;
use super::identity::{Identity, Roles, asks_for, is_unclaimed, unmatched_jobs};
use super::placement::{is_constrained, rules_out};
use crate::pod::CONFINED_LABEL;
use crate::policy::{Confine, Pattern, Placement, Policy, Pool};

/// One pool's part in confining a job.
#[derive(Debug)]
pub struct Confinement {
    /// The pool's `nodes.confine` covers this job.
    pub covers: Condition,
    /// The indexes of the exceptions that could let a job out, with a test that allows for the account it will get.
    pub exceptions: Vec<(usize, Condition)>,
    /// A confined job may run on this pool's nodes.
    pub may_host: Condition,
    /// Reasons to choose this pool's nodes. Among pools the earliest reason wins, and then the first pool.
    pub preferences: [Condition; 4],
    /// A job that is confined and rules out all its pools' nodes.
    pub rejection_rules: Vec<RejectionRule>,
}

/// The rules of each pool, and the test of whether any pool in `enforce` mode confines a job.
pub fn rules(policy: &Policy, identity: &Identity, roles: &[Roles]) -> (Vec<Confinement>, Condition) {
    let (pools, unmatched) = (&policy.pools, unmatched_jobs(roles));
    let own = own_jobs(pools, roles);
    let hosts = || pools.iter().filter_map(|pool| Some((own[pool.index].clone(), pool.label.as_ref()?)));
    let has_no_host = not(any(hosts().map(|(own, label)| all([own, not(rules_out(label))])))).shared("noHost");
    let will_run_as = |pattern: &Pattern| {
        let gets_it = any(pools.iter().map(|pool| all([gets_account(pool, pattern), own[pool.index].clone()])));
        any([Field::Account.is([pattern]), all([Field::Account.is(["default"]), gets_it])])
    };
    let matches: Vec<Condition> = policy.exceptions.iter().map(|each| exceptions::matches(each, will_run_as)).collect();

    let mut enforced = Vec::new();
    let of_pool = |pool: &Pool| {
        let is_held = any([own[pool.index].clone(), unmatched[pool.index].clone()]);
        let covers = match pool.confine {
            Confine::None => Condition::NEVER,
            Confine::Privileged => all([is_held, Condition::IsPrivileged]),
            Confine::All => is_held,
        };
        let scoped = matches.iter().cloned().enumerate();
        let exceptions: Vec<_> =
            scoped.filter(|(index, _)| pool.confines() && policy.exceptions[*index].covers(pool)).collect();
        let live = exceptions.iter().filter(|(index, _)| !policy.exceptions[*index].has_expired);
        let is_let_out = any(live.map(|(_, matches)| matches.clone()).chain([identity.is_exempt.clone()]));
        let applies = all([covers.clone(), not(is_let_out)]).shared("confines");
        enforced.extend((pool.confines() && Action::Confine.is_taken_in(pool.mode)).then(|| applies.clone()));
        let rule = pool.label.iter().filter(|_| pool.confines()).map(|label| RejectionRule {
            reason: Reason::LeavesPool,
            field: "this job's labels, spec.nodeSelector or spec.affinity",
            verb: "rule out the nodes with",
            object: format!("the label {label}, to which pool \"{}\" confines it", pool.name),
            says: has_no_host.clone(),
            counts: all([Condition::IsCreation, applies.clone()]),
        });
        let may_host = if pool.label.is_some() { own[pool.index].clone() } else { Condition::NEVER };
        Confinement { rejection_rules: rule.collect(), preferences: preferences(pool), covers, exceptions, may_host }
    };
    (pools.iter().map(of_pool).collect(), any(enforced).shared("confined"))
}

/// A manual pool counts only for a job that asks for it, or that has no other pool.
fn own_jobs(pools: &[Pool], roles: &[Roles]) -> Vec<Condition> {
    let job = |pool: &Pool| roles[pool.index].job.clone();
    let automatic = pools.iter().filter(|pool| pool.placement != Placement::Manual);
    let has_no_other = not(any(automatic.map(job))).shared("onlyManual");
    let own = |pool: &Pool| {
        let [by_label, by_taint] = asks_for(pool);
        let is_confined_to_it =
            all([Condition::Label(CONFINED_LABEL.into(), Pattern::new(&pool.name)), by_label.clone()]);
        let asks = any([all([is_unclaimed(pool), any([by_label, by_taint])]), is_confined_to_it]);
        let counts =
            if pool.placement == Placement::Manual { any([asks, has_no_other.clone()]) } else { Condition::ALWAYS };
        all([job(pool), counts])
    };
    pools.iter().map(own).collect()
}

fn preferences(pool: &Pool) -> [Condition; 4] {
    let [by_label, by_taint] = asks_for(pool);
    match pool.placement {
        Placement::Manual => [by_label, by_taint, Condition::NEVER, Condition::NEVER],
        _ => [by_label, Condition::NEVER, all([by_taint, is_constrained()]), Condition::ALWAYS],
    }
}

/// The pool gives this job an account that matches the pattern.
fn gets_account(pool: &Pool, pattern: &Pattern) -> Condition {
    let projects = pool.jobs.projects.iter();
    let by_project =
        Field::Project.is(projects.clone().filter(|it| pattern.matches(&it.service_account)).map(|it| &it.id));
    let by_pool = pool.jobs.service_account.iter().filter(|name| pattern.matches(name));
    any(by_pool.map(|_| not(Field::Project.is(projects.clone().map(|it| &it.id)))).chain([by_project]))
}
