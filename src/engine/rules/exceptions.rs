//! The pods that are let onto a pool's nodes, or off them, by name.

use super::condition::{Condition, all};
use super::field::Field;
use super::identity::has_labels;
use crate::engine::policy::{Exception, Pattern};

/// Whether or not it has expired. `runs_as` tests the pod's account.
pub fn matches(exception: &Exception, runs_as: impl Fn(&Pattern) -> Condition) -> Condition {
    let Exception { namespace, requester, service_account, pod_labels, .. } = exception;
    // A stored pod's unknown creator matches any pattern, so on its own it would vouch for every such pod.
    let is_alone = namespace.is_none() && service_account.is_none() && pod_labels.is_empty();
    let creator = if is_alone { Field::User } else { Field::Creator };
    let in_namespace = namespace.iter().map(|pattern| Field::Namespace.is([pattern]));
    let given = in_namespace.chain(requester.iter().map(|pattern| creator.is([pattern])));
    all(given.chain(service_account.iter().map(runs_as)).chain([has_labels(pod_labels)])).shared("exception")
}
