//! The match conditions that keep bystanders from calling the webhook.

use super::placement::{self, PLACEMENT_CHANGED, Placement};
use super::requester::{self, ACCOUNT, IS_CREATE, Roles};
use super::syntax::{FALSE, TRUE, all, any, bind, choose, is_in, not};
use crate::policy::{Policy, Pool};

/// A filter that hides nothing.
pub const EVERYTHING: &str = TRUE;

/// The expression for the webhook of this name, if it is one that has a filter.
pub fn for_webhook(name: &str, policy: &Policy) -> Option<String> {
    match name.split('.').next()? {
        "inject" => Some(inject(policy)),
        "guard" => Some(with_roles(guard(policy))),
        "bindings" => Some(all([guards_nodes(policy), not(requester::is_exempt(policy))])),
        "workloads" => Some(workloads(policy)),
        _ => None,
    }
}

fn inject(policy: &Policy) -> String {
    let roles = Roles::named("");
    let injected = any(policy.pools.iter().map(|pool| roles.is_injected(pool)));
    let updates_too = if policy.backstop { TRUE } else { IS_CREATE };
    all([updates_too.to_owned(), with_roles(any([all([IS_CREATE.to_owned(), injected]), guard(policy)]))])
}

fn guard(policy: &Policy) -> String {
    let roles = Roles::named("");
    let nodes = concerns_nodes(policy, "object.spec", IS_CREATE, |pool| not(roles.may_use(pool)));
    let is_relevant = choose(IS_CREATE.to_owned(), TRUE.to_owned(), PLACEMENT_CHANGED.to_owned());
    let reserved_accounts =
        policy.pools.iter().flat_map(|pool| &pool.jobs.projects).map(|project| &project.service_account);
    all([is_relevant, any([nodes, is_in(ACCOUNT, reserved_accounts)]), not(requester::is_free(policy))])
}

fn workloads(policy: &Policy) -> String {
    let template = "(has(object.spec.jobTemplate) ? object.spec.jobTemplate.spec : object.spec).template.spec";
    let is_allowed_daemon = all([r#"request.kind.kind == "DaemonSet""#.to_owned(), requester::allows_daemons(policy)]);
    all([
        not(any([requester::is_control_plane(), requester::is_exempt_namespace(policy), is_allowed_daemon])),
        bind("spec", template, concerns_nodes(policy, "spec", TRUE, |_| TRUE.to_owned())),
    ])
}

/// Whether the pod's placement could have to do with the nodes of a pool for which `is_outsider` holds.
fn concerns_nodes(policy: &Policy, spec: &str, is_create: &str, is_outsider: impl Fn(&Pool) -> String) -> String {
    let pod = Placement::named("");
    // Which pool a named node belongs to is more than the API server knows.
    let names_nodes = any([
        format!("{is_create} && has({spec}.nodeName)"),
        pod.selects_a_host(),
        pod.some_term(placement::term_names_nodes()),
    ]);
    let by_pool = policy.pools.iter().map(|pool| {
        let tolerates = pod.has_toleration(pool.taints.iter().flat_map(placement::concerning).collect());
        let asks =
            pool.label.iter().flat_map(|label| [pod.selects(label), pod.some_term(placement::term_may_ask_for(label))]);
        all([any([tolerates].into_iter().chain(asks)), is_outsider(pool)])
    });
    let body = bind_all(&Placement::definitions(spec), any([names_nodes].into_iter().chain(by_pool)));
    all([guards_nodes(policy), any([placement::is_large(spec), body])])
}

fn guards_nodes(policy: &Policy) -> String {
    if policy.pools.iter().any(Pool::has_nodes) { TRUE } else { FALSE }.to_owned()
}

fn with_roles(body: String) -> String {
    bind_all(&Roles::definitions(), body)
}

fn bind_all(definitions: &[(&str, String)], body: String) -> String {
    definitions.iter().rev().fold(body, |body, (name, value)| bind(name, value, body))
}
