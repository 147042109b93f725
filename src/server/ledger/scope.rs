//! What a policy causes to be recorded, and what it hides. The ledger vouches for nothing outside that.

use std::collections::BTreeSet;

use crate::engine::pod::APPLICATION_LABELS;
use crate::engine::policy::{Pattern, Policy, Pool, Runner};
use crate::engine::text::{checksum, clip};

const POD_LABEL: &str = "pod label ";

/// Each thing that the pool judges pods by. It goes after "its" in a sentence.
pub fn marks(policy: &Policy, pool: &Pool) -> BTreeSet<String> {
    // A pod that rules out the label is not recorded, so the same taint with another label is news.
    let label = pool.label.as_ref().map(|label| format!(" with label {label}")).unwrap_or_default();
    let taints = pool.taints.iter().map(|taint| format!("taint {taint}{label}"));
    let labels = pool.label.iter().map(|label| format!("label {label}"));
    let runners = pool.runners.iter().map(|runner| of_runner(pool, runner));
    let of_exceptions = policy.exceptions.iter().filter(|each| each.covers(pool)).flat_map(|each| &each.pod_labels);
    let keys = pool.runners.iter().flat_map(|runner| &runner.pod_labels).chain(of_exceptions).map(|(key, _)| key);
    let keys = keys.filter(|key| !APPLICATION_LABELS.contains(&key.as_str())).map(|key| format!("{POD_LABEL}{key}"));
    taints.chain(labels).chain(runners).chain(keys).map(|mark| clip(&mark).to_owned()).collect()
}

fn of_runner(pool: &Pool, runner: &Runner) -> String {
    let namespaces: Vec<&str> = runner.job_namespace_patterns().iter().map(Pattern::as_str).collect();
    let labels: String = runner.pod_labels.iter().map(|(key, value)| format!(" {key}={}", value.as_str())).collect();
    // A job that lacks those labels is recorded only if it breaks one of these limits.
    let allowed = pool.jobs.allowed_accounts.iter().flatten().map(Pattern::as_str);
    let accounts: Vec<&str> = allowed.chain(pool.jobs.projects.iter().map(|it| &*it.service_account)).collect();
    let limits = format!("{:?} {} {accounts:?}", pool.confine, pool.jobs.allowed_accounts.is_some());
    let limits = (pool.has_limits() && !labels.is_empty()).then(|| format!(" and its limits ({})", checksum(&limits)));
    format!("runner {} in {}{labels}{}", runner.user(), namespaces.join(", "), limits.unwrap_or_default())
}

/// The pod labels that tell one case from another, under a policy with these marks.
pub(super) fn telling_labels<'m>(marks: impl Iterator<Item = &'m String>) -> BTreeSet<&'m str> {
    marks.filter_map(|mark| mark.strip_prefix(POD_LABEL)).chain(APPLICATION_LABELS).collect()
}

/// Each kind of pod that is never judged, and so never recorded.
pub fn exemptions(policy: &Policy) -> BTreeSet<String> {
    let exempt = &policy.exempt;
    let lists = [
        ("namespace", &exempt.namespaces),
        ("user", &exempt.users),
        ("group", &exempt.groups),
        ("DaemonSets in", &exempt.daemon_set_namespaces),
    ];
    lists
        .into_iter()
        .flat_map(|(what, list)| list.iter().map(move |name| format!("{what} {}", clip(name.as_str()))))
        .collect()
}
