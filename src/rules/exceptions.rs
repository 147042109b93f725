//! The pods that are let onto a pool's nodes by name.

use super::condition::{Condition, all};
use super::field::Field;
use super::identity::has_labels;
use crate::policy::Exception;

pub fn matches(exception: &Exception) -> Condition {
    if exception.has_expired {
        return Condition::NEVER;
    }
    let fields = [
        (Field::Namespace, &exception.namespace),
        (Field::Creator, &exception.requester),
        (Field::Account, &exception.service_account),
    ];
    let given = fields.into_iter().filter(|(_, pattern)| pattern.is_some()).map(|(field, pattern)| field.is(pattern));
    all(given.chain([has_labels(&exception.pod_labels)])).shared("exception")
}
