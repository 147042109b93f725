//! What a pool gives its jobs: a list, in order, with a condition on each entry.

use super::condition::{Condition, all, any, not};
use super::edit::Edit;
use super::field::Field;
use super::identity::{Roles, asks_for};
use super::placement::{selects, tolerates};
use crate::engine::pod::POOL_LABEL;
use crate::engine::policy::{Label, Pattern, Placement, Policy, Pool};

#[derive(Debug)]
pub struct Injection {
    pub grant: Grant,
    /// Asked of the pod with the selectors that earlier entries have added.
    pub when: Condition,
}

#[derive(Debug)]
pub enum Grant {
    Edit(Edit),
    /// The helper image's OS and architecture, or else this architecture.
    Platform(&'static str),
    /// The account with its pull secrets and its say on the token, where it exists.
    Account(String),
}

impl Injection {
    /// Whether it is the pool's `nodes.placement`, which confinement replaces.
    pub fn sends_to(&self, pool: &Pool) -> bool {
        matches!(&self.grant, Grant::Edit(Edit::Select(label) | Edit::Prefer(label)) if pool.label.as_ref() == Some(label))
    }
}

pub fn list(policy: &Policy, pool: &Pool, roles: &Roles) -> Vec<Injection> {
    let jobs = &pool.jobs;
    let unless = |may: &Condition, has_it: Condition, edit: Edit| Injection {
        grant: Grant::Edit(edit),
        when: all([may.clone(), not(has_it)]),
    };
    let account = |name: &String, project: Condition| Injection {
        grant: Grant::Account(name.clone()),
        when: all([project, roles.job.clone(), not(Field::Account.is([name]))]),
    };
    let is_labelled = Condition::Label(POOL_LABEL.into(), Pattern::new(&pool.name));
    let preferred = pool.label.iter().filter(|_| pool.placement == Placement::Prefer);
    let for_jobs = |edit: Edit| Injection { grant: Grant::Edit(edit), when: roles.job.clone() };
    let has_no_project = not(Field::Project.is(jobs.projects.iter().map(|project| &project.id)));
    let [may_invite, may_narrow] = certainty(policy, pool, roles);

    let mut list = vec![unless(&Condition::ALWAYS, is_labelled, Edit::Label(Label::of(POOL_LABEL, &pool.name)))];
    let taints = pool.tolerations();
    list.extend(taints.map(|taint| unless(&may_invite, tolerates(taint), Edit::Tolerate(taint.clone()))));
    list.extend(pool.selectors().map(|label| unless(&may_narrow, selects(label), Edit::Select(label.clone()))));
    list.extend(jobs.arch.map(|arch| Injection { grant: Grant::Platform(arch), when: may_narrow }));
    list.extend(preferred.map(|label| unless(&may_invite, selects(label), Edit::Prefer(label.clone()))));
    list.extend(
        jobs.projects.iter().map(|project| account(&project.service_account, Field::Project.is([&project.id]))),
    );
    list.extend(jobs.service_account.as_ref().map(|name| account(name, has_no_project)));
    list.extend(jobs.labels.iter().cloned().map(Edit::Label).map(for_jobs));
    list.extend(jobs.annotations.iter().cloned().map(Edit::Annotation).map(for_jobs));
    list
}

/// When a pod is surely meant for the pool's nodes, and when also for its selectors and architecture. A pause pod does
/// not say whose it is, and another runner's placement could leave it no node, or the wrong ones.
fn certainty(policy: &Policy, pool: &Pool, roles: &Roles) -> [Condition; 2] {
    let mut rivals = policy.pause_rivals(pool).peekable();
    if rivals.peek().is_none() {
        return [Condition::ALWAYS; 2];
    }
    let is_for_these_nodes = any([roles.job.clone()].into_iter().chain(asks_for(pool)));
    let are_shared = rivals.any(|rival| rival.shares_nodes_with(pool));
    [is_for_these_nodes.clone(), if are_shared { roles.job.clone() } else { is_for_these_nodes }]
}
