//! Who a pod is. Anyone can write labels and owner references, so the requester decides.

use crate::pod::{Pod, gitlab};
use crate::policy::{Pattern, Policy, Pool, Runner};

pub const ACCOUNT_PREFIX: &str = "system:serviceaccount:";
pub const NODE_PREFIX: &str = "system:node:";
pub const SCHEDULER: &str = "system:kube-scheduler";
/// The identity of every controller where they do not have their own accounts.
pub const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
pub const DAEMON_SET_CONTROLLER: &str = "system:serviceaccount:kube-system:daemon-set-controller";
/// Workload kinds, and who creates their pods.
pub const CONTROLLERS: [(&str, &str); 7] = [
    ("DaemonSet", DAEMON_SET_CONTROLLER),
    ("Deployment", "system:serviceaccount:kube-system:replicaset-controller"),
    ("ReplicaSet", "system:serviceaccount:kube-system:replicaset-controller"),
    ("StatefulSet", "system:serviceaccount:kube-system:statefulset-controller"),
    ("CronJob", "system:serviceaccount:kube-system:job-controller"),
    ("Job", "system:serviceaccount:kube-system:job-controller"),
    ("ReplicationController", "system:serviceaccount:kube-system:replication-controller"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Job { gitlab: bool },
    Pause,
    Manager,
}

/// Who created a pod.
#[derive(Clone, Copy, Debug)]
pub enum Creator<'r> {
    User(&'r str),
    /// A stored pod does not say, so it is taken at its looks.
    Unknown,
}

#[derive(Debug)]
pub struct Identity<'p> {
    /// The pools that it may use, in the policy's order.
    pub pools: Vec<(&'p Pool, Role)>,
    pub is_daemon: bool,
    /// A mirror pod, or an allowed DaemonSet's.
    pub goes_anywhere: bool,
}

impl<'p> Identity<'p> {
    pub fn of(policy: &'p Policy, creator: Creator<'_>, namespace: &str, pod: Pod<'_>) -> Self {
        let user = match creator {
            Creator::User(user) => user,
            Creator::Unknown => "",
        };
        let has_daemon_owner = || pod.owners().iter().any(|owner| owner.kind == "DaemonSet");
        let is_daemon = user == DAEMON_SET_CONTROLLER || (user == CONTROLLER_MANAGER && has_daemon_owner());
        let goes_anywhere = user.starts_with(NODE_PREFIX)
            || (is_daemon && Pattern::any_matches(&policy.exempt.daemon_set_namespaces, namespace));

        let account = account_of(user);
        let by_controller = user == CONTROLLER_MANAGER || CONTROLLERS.iter().any(|(_, name)| *name == user);
        let created_by = |runner: &Runner| match (creator, account) {
            (Creator::Unknown, _) => runner.runs_jobs_in(namespace),
            (_, Some((home, name))) => runner.trusts(home, name, namespace),
            (_, None) => false,
        };
        let role_in = |pool: &Pool| {
            let mut runners = pool.runners.iter();
            if let Some(runner) = runners.clone().find(|runner| created_by(runner) && has_job_markers(runner, pod)) {
                Some(Role::Job { gitlab: runner.is_gitlab() })
            } else if !by_controller {
                None
            } else if gitlab::is_pause(pod)
                && !is_daemon
                && runners.clone().any(|each| each.is_gitlab() && each.runs_jobs_in(namespace))
            {
                Some(Role::Pause)
            } else {
                runners.any(|runner| runner.is_account(namespace, pod.spec.account())).then_some(Role::Manager)
            }
        };
        let pools = policy.pools.iter().filter_map(|pool| Some((pool, role_in(pool)?))).collect();
        Self { pools, is_daemon, goes_anywhere }
    }

    /// The identity of a pod that already exists.
    pub fn of_stored(policy: &'p Policy, namespace: &str, pod: Pod<'_>) -> Self {
        Self::of(policy, Self::evident_creator(pod).map_or(Creator::Unknown, Creator::User), namespace, pod)
    }

    /// The node or controller that a stored pod says it comes from.
    pub fn evident_creator(pod: Pod<'_>) -> Option<&'static str> {
        let is_mirror = pod.annotations().is_some_and(|annotations| annotations.mirror.is_some());
        is_mirror.then_some(NODE_PREFIX).or_else(|| pod.owners().iter().find_map(|owner| controller_of(&owner.kind)))
    }

    /// The pool that injects it: the first in which it is a job or a pause pod.
    pub fn injector(&self, pod: Pod<'_>) -> Option<(&'p Pool, Role)> {
        let changeable = !self.is_daemon && !self.goes_anywhere;
        // A pause pod does not say whose it is, but its runner gives it the placement of its jobs.
        let misfit = |(pool, role): &(&Pool, Role)| {
            let selects =
                pool.label.as_ref().is_some_and(|label| pod.spec.node_selector.get(&label.key) == Some(&label.value));
            let names = pool.taints.iter().any(|taint| pod.spec.tolerations.iter().any(|each| each.names(taint)));
            (*role == Role::Pause).then_some((!selects, !names))
        };
        self.pools.iter().copied().filter(|(_, role)| changeable && *role != Role::Manager).min_by_key(misfit)
    }

    pub fn is_job(&self) -> bool {
        self.job_pools().next().is_some()
    }

    pub fn job_pools(&self) -> impl Iterator<Item = &'p Pool> {
        self.pools.iter().filter(|(_, role)| matches!(role, Role::Job { .. })).map(|(pool, _)| *pool)
    }
}

/// Who creates the pods of a workload of this kind.
pub fn controller_of(kind: &str) -> Option<&'static str> {
    CONTROLLERS.iter().find(|(candidate, _)| *candidate == kind).map(|(_, user)| *user)
}

/// The groups that the API server gives this user unasked.
pub fn implied_groups(user: &str) -> Vec<String> {
    let of_account = account_of(user)
        .map(|(home, _)| ["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{home}")]);
    of_account.into_iter().flatten().chain(["system:authenticated".to_owned()]).collect()
}

/// The namespace and name of the service account that a user name stands for.
pub fn account_of(user: &str) -> Option<(&str, &str)> {
    user.strip_prefix(ACCOUNT_PREFIX)?.split_once(':').filter(|(_, name)| !name.contains(':'))
}

pub fn has_job_markers(runner: &Runner, pod: Pod<'_>) -> bool {
    if runner.is_gitlab() {
        return gitlab::is_job(pod);
    }
    runner
        .pod_labels
        .iter()
        .all(|(key, wanted)| pod.label(key).is_some_and(|value| wanted.as_ref().is_none_or(|wanted| wanted == value)))
}

/// Users that belong to the control plane: its controllers and whatever else runs in kube-system.
pub const CONTROL_PLANE_PREFIX: &str = "system:serviceaccount:kube-system:";

pub fn is_control_plane(user: &str) -> bool {
    user == CONTROLLER_MANAGER || user.starts_with(CONTROL_PLANE_PREFIX)
}
