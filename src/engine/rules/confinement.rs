//! Which jobs must stay on their pools' nodes, and whose nodes those are.

use super::action::{Action, Reason, RejectionRule};
use super::condition::{Condition, all, any, not};
use super::exceptions;
use super::field::Field;
use super::identity::{Identity, Roles, asks_for, runs_jobs_here, unmatched_jobs};
use super::placement::{is_constrained, rules_out};
use crate::engine::pod::{CONFINED_LABEL, CROWD, POOL_LABEL};
use crate::engine::policy::{Confine, Label, Pattern, Placement, Policy, Pool};

/// One pool's part in confining a job.
#[derive(Debug)]
pub struct Confinement {
    /// The pool's `nodes.confine` covers this job.
    pub covers: Condition,
    /// It covers the job, which is neither exempt nor excepted.
    pub applies: Condition,
    /// The indexes of the exceptions that could let a job out, with a test that allows for the account it will get.
    pub exceptions: Vec<(usize, Condition)>,
    /// A confined job may run on this pool's nodes.
    pub may_host: Condition,
    /// Reasons to choose this pool's nodes. Among pools the earliest reason wins, and then the first pool.
    pub preferences: [Condition; 4],
    /// A job that is confined and rules out all its pools' nodes.
    pub leaves: Option<RejectionRule>,
    /// A job that holds so much that the API server could give up on its own rules.
    pub crowds: Option<RejectionRule>,
}

/// What all pools' rules are built from. Each list has an entry for each pool, or for each exception.
struct Builder<'a> {
    policy: &'a Policy,
    identity: &'a Identity,
    own_jobs: Vec<Condition>,
    unmatched_jobs: Vec<Condition>,
    exceptions: Vec<Condition>,
    has_no_host: Condition,
}

/// The rules of each pool.
pub fn rules(policy: &Policy, identity: &Identity, roles: &[Roles]) -> Vec<Confinement> {
    let own_jobs = own_jobs(&policy.pools, roles);
    let will_run_as = |pattern: &Pattern| will_run_as(&policy.pools, &own_jobs, pattern);
    let builder = Builder {
        exceptions: policy.exceptions.iter().map(|each| exceptions::matches(each, will_run_as)).collect(),
        has_no_host: has_no_host(&policy.pools, &own_jobs),
        unmatched_jobs: unmatched_jobs(roles),
        own_jobs,
        policy,
        identity,
    };
    policy.pools.iter().map(|pool| builder.of_pool(pool)).collect()
}

/// Some pool in `enforce` mode confines the job.
pub fn is_confined(pools: &[Pool], confinements: &[Confinement]) -> Condition {
    let enforcing = pools.iter().filter(|pool| pool.confines() && Action::Confine.is_taken_in(pool.mode));
    any(enforcing.map(|pool| confinements[pool.index].applies.clone())).shared("confined")
}

impl Builder<'_> {
    fn of_pool(&self, pool: &Pool) -> Confinement {
        let own_job = &self.own_jobs[pool.index];
        let is_held = any([own_job.clone(), self.unmatched_jobs[pool.index].clone()]);
        let covers = match pool.confine {
            Confine::None => Condition::NEVER,
            Confine::Privileged => all([is_held, Condition::IsPrivileged]),
            Confine::All => is_held,
        };
        let exceptions = self.exceptions_of(pool);
        let applies = all([covers.clone(), not(self.is_let_out(&exceptions))]).shared("confines");
        let confining_label = pool.label.as_ref().filter(|_| pool.confines());
        Confinement {
            leaves: confining_label.map(|label| self.leaves(pool, label, &applies)),
            crowds: confining_label.map(|_| self.crowds(pool)),
            may_host: if pool.label.is_some() { own_job.clone() } else { Condition::NEVER },
            preferences: preferences(pool),
            covers,
            applies,
            exceptions,
        }
    }

    fn exceptions_of(&self, pool: &Pool) -> Vec<(usize, Condition)> {
        let mut found = Vec::new();
        for (index, exception) in self.policy.exceptions.iter().enumerate() {
            if !pool.confines() || !exception.covers(pool) {
                continue;
            }
            // A job may choose its namespace, and so must not gain the exception of an add-on that lives there.
            let is_meant = match exception.requester {
                Some(_) => Condition::ALWAYS,
                None => any(pool.runners.iter().map(runs_jobs_here)),
            };
            found.push((index, all([self.exceptions[index].clone(), is_meant])));
        }
        found
    }

    fn is_let_out(&self, exceptions: &[(usize, Condition)]) -> Condition {
        let live = exceptions.iter().filter(|(index, _)| !self.policy.exceptions[*index].has_expired);
        any(live.map(|(_, matches)| matches.clone()).chain([self.identity.is_exempt.clone()]))
    }

    fn leaves(&self, pool: &Pool, label: &Label, applies: &Condition) -> RejectionRule {
        RejectionRule {
            reason: Reason::LeavesPool,
            field: "this job's namespace, labels, spec.nodeSelector or spec.affinity",
            verb: "rule out the nodes with",
            object: format!("the label {label}, to which pool \"{}\" confines it", pool.name),
            says: self.has_no_host.clone(),
            counts: all([Condition::IsCreation, applies.clone()]),
        }
    }

    /// It asks nothing that is costly, so it also covers a job that is not privileged, or is excepted.
    fn crowds(&self, pool: &Pool) -> RejectionRule {
        let is_its_job = any([self.own_jobs[pool.index].clone(), self.unmatched_jobs[pool.index].clone()]);
        RejectionRule {
            reason: Reason::Oversized,
            field: "this job",
            verb: "is too large for",
            object: format!("pool \"{}\" to confine: {CROWD}", pool.name),
            says: Condition::IsCrowded,
            counts: all([Condition::IsCreation, is_its_job]),
        }
    }
}

/// A manual pool counts only for a job that asks for it, or that has no other pool.
fn own_jobs(pools: &[Pool], roles: &[Roles]) -> Vec<Condition> {
    let job = |pool: &Pool| roles[pool.index].job.clone();
    let automatic = pools.iter().filter(|pool| pool.placement != Placement::Manual);
    let has_no_other = not(any(automatic.map(job))).shared("onlyManual");
    let own = |pool: &Pool| match pool.placement {
        Placement::Manual => all([job(pool), any([asks_by_itself(pools, pool), has_no_other.clone()])]),
        _ => job(pool),
    };
    pools.iter().map(own).collect()
}

/// What another pool has injected is not the job's own asking. A job can forge that pool's label, so the label counts
/// only where that pool gives such marks.
fn asks_by_itself(pools: &[Pool], pool: &Pool) -> Condition {
    let [by_label, by_taint] = asks_for(pool);
    let givers = pools.iter().filter(|other| other.index != pool.index && other.may_give_marks_of(pool));
    let was_given = any(givers.map(|giver| Condition::Label(POOL_LABEL.into(), Pattern::new(&giver.name))));
    let is_confined_to_it = all([Condition::Label(CONFINED_LABEL.into(), Pattern::new(&pool.name)), by_label.clone()]);
    any([all([not(was_given), any([by_label, by_taint])]), is_confined_to_it])
}

fn has_no_host(pools: &[Pool], own_jobs: &[Condition]) -> Condition {
    let is_open = |pool: &Pool| Some(all([own_jobs[pool.index].clone(), not(rules_out(pool.label.as_ref()?))]));
    not(any(pools.iter().filter_map(is_open))).shared("noHost")
}

fn preferences(pool: &Pool) -> [Condition; 4] {
    let [by_label, by_taint] = asks_for(pool);
    match pool.placement {
        Placement::Manual => [by_label, by_taint, Condition::NEVER, Condition::NEVER],
        _ => [by_label, Condition::NEVER, all([by_taint, is_constrained()]), Condition::ALWAYS],
    }
}

/// The job has an account that matches the pattern, or is about to be given one.
fn will_run_as(pools: &[Pool], own_jobs: &[Condition], pattern: &Pattern) -> Condition {
    let gets_it = any(pools.iter().map(|pool| all([gets_account(pool, pattern), own_jobs[pool.index].clone()])));
    any([Field::Account.is([pattern]), all([Field::Account.is(["default"]), gets_it])])
}

/// The pool gives this job an account that matches the pattern.
fn gets_account(pool: &Pool, pattern: &Pattern) -> Condition {
    let projects = pool.jobs.projects.iter();
    let by_project =
        Field::Project.is(projects.clone().filter(|it| pattern.matches(&it.service_account)).map(|it| &it.id));
    let by_pool = pool.jobs.service_account.iter().filter(|name| pattern.matches(name));
    any(by_pool.map(|_| not(Field::Project.is(projects.clone().map(|it| &it.id)))).chain([by_project]))
}
