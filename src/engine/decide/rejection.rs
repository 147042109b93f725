//! The words of a rejection: the pool, every offending field, and the way out.
//!
//! None ends in a full stop, because GitLab's job log adds its own.

use std::collections::BTreeSet;

use super::budget::MAX_STEPS;
use super::decision::Decision;
use super::reservation::Reservation;
use crate::engine::pod::{APPLICATION_LABELS, MAX_ENTRIES, Pod, gitlab};
use crate::engine::policy::{Confine, Label, Policy, Pool, Runner, is_account_name, is_namespace};
use crate::engine::rules::users::account_of;
use crate::engine::rules::{
    Action, Reason, RejectionRule, Requester, Subject, entries_for, gitlab_markers, job_markers,
};
use crate::engine::text::OneLine;

/// A suggested exception names at most this many pools. Past that, it covers all pools.
const MAX_POOLS_NAMED: usize = 8;

pub fn of_creation<'p>(reservation: Reservation<'p, '_, '_>, reason: Reason, fields: &[String]) -> Decision<'p> {
    let Reservation { snapshot, pool, subject, .. } = reservation;
    if snapshot.rules.identity.is_daemon.holds(subject) {
        return with_exception(reservation, reason, fields, "Keep the DaemonSet off these nodes");
    }
    match lines_to_trust(pool, subject) {
        Some(way_out) => Decision::new(pool, Action::Reject, reason, format!("{}. {way_out}", reserved(pool, fields))),
        None => with_exception(reservation, reason, fields, &format!("Remove {}", these(fields))),
    }
}

pub fn of_update<'p>(reservation: Reservation<'p, '_, '_>, reason: Reason, fields: &[String]) -> Decision<'p> {
    with_exception(reservation, reason, fields, &format!("Leave {} out of the update", these(fields)))
}

pub fn of_binding<'p>(reservation: Reservation<'p, '_, '_>, node: &str) -> Decision<'p> {
    let field = format!("target.name is its node {}", OneLine(node));
    with_exception(reservation, Reason::Binding, &[field], "Bind the pod to another node")
}

pub fn of_crowded<'p>(pool: &'p Pool, rule: &RejectionRule) -> Decision<'p> {
    let RejectionRule { reason, field, verb, object, .. } = rule;
    Decision::new(pool, Action::Reject, *reason, format!("{field} {verb} {object}. Remove some"))
}

pub fn of_account<'p>(pool: &'p Pool, reason: Reason, account: &str) -> Decision<'p> {
    let owner = pool
        .jobs
        .projects
        .iter()
        .find(|project| reason == Reason::AccountReserved && project.service_account == account);
    let (why, remedy) = match owner {
        Some(project) => (format!("reserves for project {}", project.id), "this project listed under jobs.projects"),
        None => ("does not allow its jobs".to_owned(), "it added to jobs.allowedAccounts"),
    };
    let message = format!(
        "spec.serviceAccountName is {}, which pool \"{}\" {why}. Leave the account unset, or have {remedy} in the \
         runner-gate policy",
        OneLine(account),
        pool.name
    );
    Decision::new(pool, Action::Reject, reason, message)
}

/// `labels` mark the nodes that the job may use.
pub fn of_confined<'p>(pool: &'p Pool, reason: Reason, labels: &[&Label], fault: &str, remedy: &str) -> Decision<'p> {
    let jobs = if pool.confine == Confine::All { "jobs" } else { "privileged jobs" };
    let labels: BTreeSet<String> = labels.iter().take(MAX_POOLS_NAMED).map(ToString::to_string).collect();
    let message = format!(
        "the {jobs} of pool \"{}\" must run on nodes with the label {}, but {fault}. {remedy}, or ask the cluster's \
         operator for an exception in the runner-gate policy",
        pool.name,
        Vec::from_iter(labels).join(" or ")
    );
    Decision::new(pool, Action::Reject, reason, message)
}

pub fn oversized(pool: &Pool) -> Decision<'_> {
    let message = format!(
        "this pod is too large to check against pool \"{}\": the limit is {MAX_ENTRIES} labels, tolerations, affinity values, \
         containers and mounts in all, and {MAX_STEPS} pairs of a placement rule and a taint or label of the policy. Remove some",
        pool.name
    );
    Decision::new(pool, Action::Reject, Reason::Oversized, message)
}

fn reserved(pool: &Pool, fields: &[String]) -> String {
    format!("the nodes of pool \"{}\" are reserved for its CI jobs, but {}", pool.name, fields.join(" and "))
}

fn with_exception<'p>(
    reservation: Reservation<'p, '_, '_>,
    reason: Reason,
    fields: &[String],
    remedy: &str,
) -> Decision<'p> {
    let Reservation { snapshot, pool, subject, .. } = reservation;
    let exception = exception_for(&snapshot.rules.policy, pool, subject, "It needs those nodes");
    let message = format!("{}. {remedy}", reserved(pool, fields));
    Decision { exception: Some(exception), ..Decision::new(pool, Action::Reject, reason, message) }
}

/// Of the labels it takes only the application's name, since the others may differ in the next such pod.
pub fn exception_for(policy: &Policy, pool: &Pool, subject: &Subject<'_>, reason: &str) -> String {
    let Requester { namespace, user, .. } = subject.requester;
    let fields = [("namespace", namespace), ("requester", user), ("serviceAccount", subject.pod.spec.account())];
    let known = fields
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| format!("{key}: {}, ", quoted(value)));
    let name = application(subject.pod).map(|(key, value)| format!("podLabels: {{{key}: {}}}, ", quoted(value)));
    // Each pool on the same nodes rejects the pod until it is named.
    let sharing = policy.pools.iter().filter(|other| other.shares_nodes_with(pool));
    let sharing: Vec<String> = sharing.take(MAX_POOLS_NAMED + 1).map(|each| quoted(&each.name)).collect();
    let pools = (sharing.len() <= MAX_POOLS_NAMED).then(|| format!("pools: [{}], ", sharing.join(", ")));
    format!("- {{{}reason: {}}}", known.chain(name).chain(pools).collect::<String>(), quoted(reason))
}

/// The label that names the pod's application.
pub fn application(pod: Pod<'_>) -> Option<(&'static str, &str)> {
    APPLICATION_LABELS.into_iter().find_map(|key| Some((key, pod.label(key)?)))
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(OneLine(text).to_string()).to_string()
}

fn these(fields: &[String]) -> &'static str {
    if fields.len() == 1 { "that field" } else { "those fields" }
}

/// The policy entry for a runner that the operator forgot. It is on one line, as warnings must be.
fn lines_to_trust(pool: &Pool, subject: &Subject<'_>) -> Option<String> {
    let Requester { user, namespace, .. } = subject.requester;
    let is_gitlabs = gitlab_markers().holds(subject);
    // An entry without the labels would hand the pool to every job of that account.
    if let Some(listed) = entries_for(pool, user, namespace).next().filter(|_| is_gitlabs) {
        return Some(format!("The pool takes this runner's jobs only if they have the labels {}", labels_of(listed)));
    }
    let elsewhere = format!(", jobNamespaces: [{}]", quoted(gitlab::namespace_pattern(namespace)));
    let mut entry = match account_of(user).filter(|(home, name)| is_namespace(home) && is_account_name(name)) {
        Some((home, name)) if home == namespace => format!("namespace: {home}, serviceAccount: {name}"),
        Some((home, name)) => format!("namespace: {home}, serviceAccount: {name}{elsewhere}"),
        None if user.is_empty() || user.starts_with("system:") || user.contains('*') || !is_gitlabs => return None,
        None => format!("user: {}{elsewhere}", quoted(user)),
    };
    if !is_gitlabs {
        let similar = pool.runners.iter().find(|runner| job_markers(runner).holds(subject))?;
        entry += &format!(", podLabels: {}", labels_of(similar));
    }
    Some(format!(
        "It looks like a CI job from a runner that the pool does not list. To trust that runner, add this under the pool's runners \
         in the runner-gate policy: `- {{{entry}}}`"
    ))
}

fn labels_of(runner: &Runner) -> String {
    let labels = runner.pod_labels.iter().map(|(key, value)| format!("{key}: \"{}\"", value.as_str()));
    format!("{{{}}}", labels.collect::<Vec<_>>().join(", "))
}
