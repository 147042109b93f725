//! What a policy loses by its size.

use super::backstop::Part;
use super::plan::{self, MAX_PROJECTS};
use super::{backstop, filter, mutating};
use crate::engine::rules::Rules;

/// The sizes that are tested. A larger policy still loads.
const LIMITS: [(&str, usize); 3] = [("pools", 200), ("runners", 1000), ("projects", 5000)];

pub fn warnings(rules: &Rules) -> Vec<String> {
    let pools = &rules.policy.pools;
    let sizes = [
        pools.len(),
        pools.iter().map(|pool| pool.runners.len()).sum(),
        pools.iter().map(|pool| pool.jobs.projects.len()).sum(),
    ];
    let over = LIMITS.into_iter().zip(sizes).filter(|((_, limit), size)| size > limit).map(|((what, limit), size)| {
        format!(
            "it has {size} {what}, over the limit of {limit}: the server may need over 64 MiB, and reviews take longer"
        )
    });
    let no_filter = filter::by_webhook(rules).values().any(|each| each == filter::EVERYTHING);
    let no_filter = no_filter.then(|| "it is too large for a filter, so every pod will call the webhook".to_owned());
    let backstops = Part::ALL.map(|part| backstop::compile(rules, part));
    let no_backstop = backstops.iter().find(|each| each.has_dropped_updates || !each.fits()).map(|each| {
        let loss = if each.fits() { "not judge updates" } else { "stay lifted" };
        format!("its backstop is larger than etcd stores by default, so it will {loss}")
    });
    let no_injection = (rules.policy.injects_natively && mutating::is_too_large(rules))
        .then(|| "it is too large for the API server to inject by, so only the webhook will".to_owned());
    let no_projects = (rules.policy.injects_natively && plan::has_too_many_projects(&rules.policy))
        .then(|| format!("it has over {MAX_PROJECTS} projects, so only the webhook will give them their accounts"));
    over.chain(no_projects).chain(no_filter).chain(no_backstop).chain(no_injection).collect()
}
