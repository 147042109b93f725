//! The match conditions that keep bystanders from calling the webhook.
//!
//! The time that the API server takes to compile an expression grows with the square of its calls. So a
//! large policy makes the lists in a filter longer, and never adds to its logic.

use super::placement::{self, PLACEMENT_CHANGED, Placement};
use super::requester::{self, ACCOUNT, IS_CREATE, Roles};
use super::syntax::{FALSE, TRUE, all, any, bind, is_in, not};
use crate::policy::{Label, Policy, Pool};

/// A filter that hides nothing.
pub const EVERYTHING: &str = TRUE;

/// Up to this many runners, the filter tells pools apart, which spares each job its validating call.
const FEW_RUNNERS: usize = 8;

/// The expression for the webhook of this name, if it is one that has a filter.
pub fn for_webhook(name: &str, policy: &Policy) -> Option<String> {
    match name.split('.').next()? {
        "inject" => Some(inject(policy)),
        "guard" => Some(guard(policy)),
        "bindings" => Some(all([guards_nodes(policy), not(requester::is_exempt(policy))])),
        "workloads" => Some(workloads(policy)),
        _ => None,
    }
}

fn inject(policy: &Policy) -> String {
    let updates_too = if policy.backstop { TRUE } else { IS_CREATE };
    all([updates_too.to_owned(), any([all([IS_CREATE.to_owned(), requester::may_be_injected(policy)]), guard(policy)])])
}

/// Whether the guard could have anything to say about this pod.
pub(super) fn guard(policy: &Policy) -> String {
    let (pod, roles) = (Placement::named(""), Roles::named(""));
    let has_few_runners = policy.pools.iter().map(|pool| pool.runners.len()).sum::<usize>() <= FEW_RUNNERS;
    let as_outsider = if has_few_runners {
        let each = policy.pools.chunks(1).map(|pool| all([mentions(&pod, pool), not(roles.may_use(&pool[0]))]));
        bind_all(&Roles::definitions(), any(each))
    } else {
        TRUE.to_owned()
    };
    let nodes = concerns_nodes(policy, "object.spec", IS_CREATE, as_outsider);
    let reserved_accounts =
        policy.pools.iter().flat_map(|pool| &pool.jobs.projects).map(|project| &project.service_account);
    all([
        any([IS_CREATE.to_owned(), PLACEMENT_CHANGED.to_owned()]),
        any([nodes, is_in(ACCOUNT, reserved_accounts)]),
        not(requester::is_free(policy)),
    ])
}

fn workloads(policy: &Policy) -> String {
    let template = "(has(object.spec.jobTemplate) ? object.spec.jobTemplate.spec : object.spec).template.spec";
    let is_allowed_daemon = all([r#"request.kind.kind == "DaemonSet""#.to_owned(), requester::allows_daemons(policy)]);
    all([
        not(any([requester::is_control_plane(), requester::is_exempt_namespace(policy), is_allowed_daemon])),
        bind("spec", template, concerns_nodes(policy, "spec", TRUE, TRUE.to_owned())),
    ])
}

/// Whether the pod's placement could have to do with a pool's nodes. `refinement` is asked last.
fn concerns_nodes(policy: &Policy, spec: &str, is_create: &str, refinement: String) -> String {
    let pod = Placement::named("");
    // Which pool a named node belongs to is more than the API server knows.
    let names_nodes = any([
        format!("{is_create} && has({spec}.nodeName)"),
        pod.selects_a_host(),
        pod.some_term(placement::term_names_nodes()),
    ]);
    let body =
        bind_all(&Placement::definitions(spec), any([names_nodes, all([mentions(&pod, &policy.pools), refinement])]));
    let taints = policy.pools.iter().flat_map(|pool| &pool.taints);
    all([guards_nodes(policy), placement::says_anything(spec, taints), any([placement::is_large(spec), body])])
}

fn mentions(pod: &Placement, pools: &[Pool]) -> String {
    let words = pools.iter().flat_map(|pool| &pool.taints).flat_map(placement::concerning).collect();
    let labels: Vec<&Label> = pools.iter().filter_map(|pool| pool.label.as_ref()).collect();
    any([pod.has_toleration(words), pod.may_ask_for(&labels)])
}

fn guards_nodes(policy: &Policy) -> String {
    if policy.pools.iter().any(Pool::has_nodes) { TRUE } else { FALSE }.to_owned()
}

fn bind_all(definitions: &[(&str, String)], body: String) -> String {
    definitions.iter().rev().fold(body, |body, (name, value)| bind(name, value, body))
}
