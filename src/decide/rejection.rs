//! The words of a rejection: the pool, every offending field, and the way out.

use super::decision::Decision;
use super::effort::MAX_STEPS;
use super::reservation::Reservation;
use crate::pod::MAX_ENTRIES;
use crate::policy::{Pool, is_account_name, is_namespace};
use crate::rules::users::account_of;
use crate::rules::{Action, Reason, Subject, gitlab_markers, job_markers};
use crate::text::OneLine;

const EXEMPTION: &str = "have the namespace added to exempt.namespaces in the runner-gate policy";

pub fn of_creation<'p>(reservation: Reservation<'p, '_, '_>, reason: Reason, fields: &[String]) -> Decision<'p> {
    let Reservation { snapshot, pool, subject, .. } = reservation;
    let way_out = if snapshot.rules.identity.is_daemon.holds(subject) {
        "Keep the DaemonSet off these nodes, or have its namespace added to exempt.daemonSetNamespaces in the runner-gate policy".to_owned()
    } else {
        lines_to_trust(pool, subject).unwrap_or_else(|| format!("Remove {}, or {EXEMPTION}", these(fields)))
    };
    reserved(pool, reason, fields, &way_out)
}

pub fn of_update<'p>(pool: &'p Pool, reason: Reason, fields: &[String]) -> Decision<'p> {
    reserved(pool, reason, fields, &format!("Leave {} out of the update, or {EXEMPTION}", these(fields)))
}

pub fn of_binding<'p>(pool: &'p Pool, node: &str) -> Decision<'p> {
    let field = format!("target.name is its node {}", OneLine(node));
    reserved(pool, Reason::Binding, &[field], &format!("Bind the pod to another node, or {EXEMPTION}"))
}

pub fn of_account<'p>(pool: &'p Pool, reason: Reason, account: &str) -> Decision<'p> {
    let owner =
        pool.jobs.projects.iter().find(|project| project.service_account == account).map_or("", |project| &project.id);
    let message = format!(
        "spec.serviceAccountName is {account}, which pool \"{}\" reserves for project {owner}. Leave the account unset, or have this \
         project listed under jobs.projects in the runner-gate policy.",
        pool.name
    );
    Decision::new(pool, Action::Reject, reason, message)
}

pub fn oversized(pool: &Pool) -> Decision<'_> {
    let message = format!(
        "this pod is too large to check against pool \"{}\": the limit is {MAX_ENTRIES} labels, tolerations, affinity values, \
         containers and mounts in all, and {MAX_STEPS} pairs of a placement rule and a taint or label of the policy. Remove some, or {EXEMPTION}.",
        pool.name
    );
    Decision::new(pool, Action::Reject, Reason::Oversized, message)
}

fn reserved<'p>(pool: &'p Pool, reason: Reason, fields: &[String], way_out: &str) -> Decision<'p> {
    let message = format!(
        "the nodes of pool \"{}\" are reserved for its CI jobs, but {}. {way_out}.",
        pool.name,
        fields.join(" and ")
    );
    Decision::new(pool, Action::Reject, reason, message)
}

fn these(fields: &[String]) -> &'static str {
    if fields.len() == 1 { "that field" } else { "those fields" }
}

/// The policy entry for a runner that the operator forgot. It is on one line, as warnings must be.
fn lines_to_trust(pool: &Pool, subject: &Subject<'_>) -> Option<String> {
    let requester = subject.requester;
    let (home, name) = account_of(requester.user).filter(|(home, name)| is_namespace(home) && is_account_name(name))?;
    let mut entry = format!("namespace: {home}, serviceAccount: {name}");
    if home != requester.namespace {
        entry += &format!(", jobNamespaces: [{}]", OneLine(requester.namespace));
    }
    if !gitlab_markers().holds(subject) {
        let similar = pool.runners.iter().find(|runner| job_markers(runner).holds(subject))?;
        let labels = similar.pod_labels.iter().map(|(key, value)| format!("{key}: \"{}\"", value.as_str()));
        entry += &format!(", podLabels: {{{}}}", labels.collect::<Vec<_>>().join(", "));
    }
    Some(format!(
        "It looks like a CI job from a runner that the pool does not list. To trust that runner, add this under the pool's runners \
         in the runner-gate policy: `- {{{entry}}}`"
    ))
}
