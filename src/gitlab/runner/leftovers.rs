//! Job pods that no live manager can own. A runner never takes up the pods of an earlier process.
//!
//! People delete what is called a leftover, so every doubt counts for the job.

use super::executor::{Executor, Overwrite};
use super::labels::sanitized;
use super::manager::Manager;
use super::workloads::is_runner_image;
use crate::engine::pod::stored::{ContainerStatus, StoredPod, seconds};
use crate::engine::policy::{Policy, Runner};
use crate::engine::text::OneLine;

/// A pod in which a manager runs, or may.
pub struct Process<'m> {
    pub namespace: String,
    pub pod: String,
    account: String,
    /// Its workload, if that was found.
    pub manager: Option<&'m Manager>,
    /// Otherwise it only has a manager's account.
    is_runner: bool,
    /// It started with the configuration that its workload has now.
    has_current_config: bool,
    /// By the API server's clock, and never later than it really started. `None` once the pod has ended.
    running_since: Option<u64>,
    /// Why one of its containers waits.
    pub trouble: Option<String>,
}

pub struct JobPod<'j> {
    pub namespace: &'j str,
    pub created: u64,
    /// The name of the runner that took it, from 17.9 on.
    pub runner_name: Option<&'j str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ownership {
    Owned,
    Leftover,
    Unknown(&'static str),
}

pub struct Owners<'a> {
    pub managers: &'a [Manager],
    pub processes: &'a [Process<'a>],
    pub policy: Option<&'a Policy>,
}

impl<'m> Process<'m> {
    /// For a pod that is no job. One that is being deleted still owns its jobs.
    pub fn of(stored: &StoredPod<'_>, managers: &'m [Manager], policy: Option<&Policy>) -> Option<Self> {
        let namespace = &*stored.metadata.namespace;
        let account = stored.spec.account();
        let manager = managers.iter().find(|manager| manager.has_pod(stored));
        let runners: Vec<&str> =
            stored.spec.containers.iter().filter(|it| is_runner_image(&it.image)).map(|it| &*it.name).collect();
        let is_runner = manager.is_some() || !runners.is_empty();
        if !is_runner && !entries(policy).any(|entry| entry.is_account(namespace, account)) {
            return None;
        }
        let waiting = stored.status.states().find_map(|state| state.waiting.as_ref());
        Some(Self {
            namespace: namespace.into(),
            pod: stored.metadata.name.to_string(),
            account: account.into(),
            has_current_config: manager.is_some_and(|manager| manager.has_config_of(stored)),
            running_since: running_since(stored, &runners),
            trouble: waiting.map(|state| OneLine(&state.reason).to_string()),
            manager,
            is_runner,
        })
    }
}

/// `runners` are the containers that are known to be the manager. With none, any may be.
fn running_since(stored: &StoredPod<'_>, runners: &[&str]) -> Option<u64> {
    let status = &stored.status;
    if stored.has_ended() {
        return None;
    }
    // A status lags behind its containers, so one that is not shown running may be, since its last run ended.
    let containers = status.container_statuses.iter().filter(|it| runners.is_empty() || runners.contains(&&*it.name));
    let start = |container: &ContainerStatus<'_>| {
        let last_run = container.state.terminated.as_ref().or(container.last_state.terminated.as_ref());
        let time = container.state.running.as_ref().map(|run| &run.started_at).or(last_run.map(|run| &run.finished_at));
        time.and_then(|time| seconds(time)).unwrap_or(0)
    };
    let by_node = containers.map(start).min().unwrap_or(0);
    // The node's clock is ahead by no more than it seemed to take to accept the pod.
    let scheduled = status.conditions.iter().find(|condition| condition.kind == "PodScheduled");
    let scheduled = scheduled.and_then(|it| seconds(&it.last_transition_time)).unwrap_or(stored.created());
    let skew = seconds(&status.start_time).unwrap_or(0).saturating_sub(scheduled);
    Some(by_node.saturating_sub(skew).max(stored.created()))
}

impl Owners<'_> {
    pub fn of(&self, job: &JobPod<'_>) -> Ownership {
        let named: Vec<&Manager> = self.managers.iter().filter(|manager| is_named_by(manager, job)).collect();
        let could_have_made = |process: &&Process<'_>| match process.manager {
            Some(manager) if !named.is_empty() => named.iter().any(|each| std::ptr::eq(*each, manager)),
            Some(manager) if process.has_current_config => could_make(manager, job),
            _ if !named.is_empty() => job.runner_name == Some(&process.pod),
            _ => process.is_runner || self.is_trusted(process, job),
        };
        let makers: Vec<&Process<'_>> = self.processes.iter().filter(could_have_made).collect();
        let own = makers.iter().find(|process| job.runner_name == Some(&process.pod));
        let is_old_enough = |process: &&Process<'_>| process.running_since.is_some_and(|since| since <= job.created);
        let is_made_here = makers.iter().any(|process| process.is_runner)
            || self.managers.iter().any(|manager| could_make(manager, job));
        match own {
            Some(own) if is_old_enough(own) => Ownership::Owned,
            Some(_) => Ownership::Leftover,
            None if makers.iter().any(is_old_enough) && named.is_empty() => Ownership::Owned,
            None if makers.iter().any(is_old_enough) => {
                Ownership::Unknown("the manager pod that they name is gone, but an older one of that runner is not")
            }
            None if !is_made_here || self.may_be_made_outside(job) => {
                Ownership::Unknown("their manager may run outside the cluster")
            }
            None => Ownership::Leftover,
        }
    }

    fn is_trusted(&self, process: &Process<'_>, job: &JobPod<'_>) -> bool {
        entries(self.policy).any(|entry| entry.trusts(&process.namespace, &process.account, job.namespace))
    }

    /// The policy lists a runner for the job's namespace that is none of the managers here.
    fn may_be_made_outside(&self, job: &JobPod<'_>) -> bool {
        let is_here = |entry: &Runner| {
            self.managers.iter().any(|manager| entry.is_account(&manager.namespace, &manager.account))
                || self.processes.iter().any(|it| it.is_runner && entry.is_account(&it.namespace, &it.account))
        };
        entries(self.policy).any(|entry| entry.runs_jobs_in(job.namespace) && !is_here(entry))
    }
}

fn entries(policy: Option<&Policy>) -> impl Iterator<Item = &Runner> {
    policy.into_iter().flat_map(|policy| &policy.pools).flat_map(|pool| &pool.runners)
}

fn could_make(manager: &Manager, job: &JobPod<'_>) -> bool {
    let has_its_namespace = |executor: &Executor| {
        manager.namespace_of(executor) == job.namespace
            || executor.has_namespace_per_job()
            || executor.allows(Overwrite::Namespace).is_some()
            || executor.unknown.contains(&"namespace")
    };
    let has_its_name = |executor: &Executor| match (executor.name.as_deref(), job.runner_name) {
        (Some(name), Some(of_job)) if !executor.is_named_after_pod => sanitized(name) == of_job,
        _ => true,
    };
    manager.is_partly_read || manager.executors.iter().any(|it| has_its_namespace(it) && has_its_name(it))
}

/// Unless told otherwise, the chart names a runner after its manager's pod.
fn is_named_by(manager: &Manager, job: &JobPod<'_>) -> bool {
    let is_generated =
        |part: &str| part.len() >= 5 && part.chars().all(|it| "bcdfghjklmnpqrstvwxz2456789".contains(it));
    let suffix = job.runner_name.and_then(|name| name.strip_prefix(&manager.name)?.strip_prefix('-')?.split_once('-'));
    suffix.is_some_and(|(hash, random)| is_generated(hash) && is_generated(random))
        && manager.executors.iter().any(|executor| executor.is_named_after_pod)
        && could_make(manager, job)
}
