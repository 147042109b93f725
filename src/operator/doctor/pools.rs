//! Checks that the cluster has what each pool counts on.

use std::collections::BTreeSet;

use super::item::{Item, advice, fail, or_ok};
use crate::decide::scheduling::NODE_GROUP_LABELS;
use crate::decide::{Accounts, Node, Nodes};
use crate::policy::{ARCH_LABEL, Effect, Policy, Pool};
use crate::text::some_of;

pub fn accounts(policy: &Policy, accounts: &Accounts) -> Vec<Item> {
    let given_by = |Pool { jobs, .. }: &Pool| -> BTreeSet<String> {
        jobs.service_account
            .iter()
            .chain(jobs.projects.iter().map(|project| &project.service_account))
            .cloned()
            .collect()
    };
    let mut items = Vec::new();
    for pool in &policy.pools {
        let patterns =
            pool.runners.iter().flat_map(|runner| runner.job_namespace_patterns()).map(|pattern| pattern.as_str());
        let named: BTreeSet<&str> = patterns.filter(|pattern| !pattern.contains('*')).collect();
        let matched: Vec<&str> = accounts
            .namespaces()
            .filter(|namespace| pool.runs_jobs_in(namespace) && !named.contains(namespace))
            .collect();
        for account in &given_by(pool) {
            for namespace in &named {
                let about = format!("account {namespace}/{account} of pool \"{}\"", pool.name);
                items.extend(match accounts.get(namespace, account) {
                    None => Some(fail(
                        format!("{about} does not exist, so jobs run as default"),
                        format!("kubectl create serviceaccount {account} -n {namespace}"),
                    )),
                    Some(found) if found.limits_secrets => Some(fail(
                        format!("{about} would refuse the jobs' Secrets, so they run as default"),
                        "Remove its kubernetes.io/enforce-mountable-secrets annotation.",
                    )),
                    Some(_) => None,
                });
            }
            // A wildcard may match namespaces that never see a job.
            let lacking: Vec<&str> =
                matched.iter().copied().filter(|namespace| accounts.get(namespace, account).is_none()).collect();
            if !lacking.is_empty() {
                let message =
                    format!("account {account} of pool \"{}\" does not exist in {}", pool.name, some_of(lacking));
                items.push(advice(message, "Create it wherever jobs need it; elsewhere they run as default."));
            }
        }
    }
    let names_any = policy.pools.iter().any(|pool| !given_by(pool).is_empty());
    or_ok(
        items,
        if names_any {
            "every job account exists in the job namespaces that there are"
        } else {
            "the policy gives none"
        },
    )
}

pub fn marks(policy: &Policy, nodes: &Nodes) -> Vec<Item> {
    let mut items = Vec::new();
    for pool in policy.pools.iter().filter(|pool| pool.has_nodes()) {
        let name = &pool.name;
        let names = |test: &dyn Fn(&Node) -> bool| {
            nodes.iter().filter(|node| test(node)).map(|node| &*node.name).collect::<Vec<_>>()
        };
        if names(&|node| node.is_in(pool)).is_empty() {
            items.push(advice(
                format!("pool \"{name}\" has no node now"),
                "That is fine if it scales from zero. Otherwise check its taints and label for a slip.",
            ));
        }
        let (Some(label), Some(taint)) = (&pool.label, pool.taints.first()) else {
            items.push(match pool.label {
                None => advice(
                    format!("pool \"{name}\" has no label, so pods that tolerate everything can land on it"),
                    "Set nodes.label to a label that only its nodes have, such as their node group's.",
                ),
                Some(_) => advice(
                    format!("pool \"{name}\" has no taint, so any pod can be scheduled onto it"),
                    "Give its nodes a taint, in their group's template if they have one, and set nodes.taints.",
                ),
            });
            continue;
        };
        // Pools may share a taint or a label, and a node that is complete for one is no fault of the other.
        let is_complete =
            |node: &Node| policy.pools.iter().any(|pool| node.has_taint_of(pool) && node.has_label_of(pool));
        let mut lack = |faulty: Vec<&str>, [has, lacks]: [&str; 2], value: String, caution: &str| {
            let is_in_a_group = |node: &Node| NODE_GROUP_LABELS.iter().any(|key| node.label(key).is_some());
            // A change to such a node goes with it, and its autoscaler would plan by the template anyway.
            let remedy = match faulty.iter().filter_map(|name| nodes.named(name)).any(is_in_a_group) {
                true => format!("Add the {lacks} {value} to the template of their node group."),
                false => format!("kubectl {lacks} node NODE {value}{caution}"),
            };
            if !faulty.is_empty() {
                items.push(fail(
                    format!("nodes with the {has} of pool \"{name}\" lack its {lacks}: {}", some_of(faulty)),
                    remedy,
                ));
            }
        };
        let evicts =
            if taint.effect == Effect::NoExecute { " (this evicts the pods that do not tolerate it)" } else { "" };
        lack(names(&|node| node.has_taint_of(pool) && !is_complete(node)), ["taint", "label"], label.to_string(), "");
        lack(
            names(&|node| node.has_label_of(pool) && !is_complete(node)),
            ["label", "taint"],
            taint.to_string(),
            evicts,
        );
    }
    let reserves_any = policy.pools.iter().any(Pool::has_nodes);
    or_ok(
        items,
        if reserves_any { "every pool node has both its taint and its label" } else { "the policy reserves none" },
    )
}

pub fn architecture(policy: &Policy, nodes: &Nodes) -> Vec<Item> {
    let items = policy.pools.iter().filter_map(|pool| {
        let arch = pool.jobs.arch?;
        // Only the policy's taints count: the runner's own configuration may tolerate the others.
        let is_anothers = |node: &Node| !node.is_in(pool) && policy.pools.iter().any(|other| node.has_taint_of(other));
        let usable: Vec<&Node> = nodes
            .iter()
            .map(AsRef::as_ref)
            .filter(|node| pool.selectors().all(|label| node.has(label)) && !is_anothers(node))
            .collect();
        if usable.iter().any(|node| node.label(ARCH_LABEL) == Some(arch)) {
            return None;
        }
        let message = format!("no {arch} node is open to the jobs of pool \"{}\" now", pool.name);
        Some(if usable.is_empty() || (pool.has_nodes() && !nodes.iter().any(|node| node.is_in(pool))) {
            advice(message, "That is fine if an autoscaler adds one.")
        } else {
            fail(message, format!("Add an {arch} node, or change jobs.arch and the runner's helper_image."))
        })
    });
    let sets_any = policy.pools.iter().any(|pool| pool.jobs.arch.is_some());
    or_ok(items.collect(), if sets_any { "a node of each pool's architecture exists" } else { "the policy sets none" })
}
