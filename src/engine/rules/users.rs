//! The users that Kubernetes has built in.

use crate::engine::pod::Pod;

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

/// The node or controller that a stored pod says it comes from.
pub fn evident_creator(pod: Pod<'_>) -> Option<&'static str> {
    let node = pod.annotation("kubernetes.io/config.mirror").map(|_| NODE_PREFIX);
    node.or_else(|| pod.owners().iter().find_map(|owner| controller_of(&owner.kind)))
}
