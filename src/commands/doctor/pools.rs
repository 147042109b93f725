//! Checks that the cluster has what each pool counts on.

use std::collections::BTreeSet;

use super::item::{Item, advice, fail, ok, or_ok};
use crate::engine::decide::{Accounts, Node, Nodes};
use crate::engine::policy::{ARCH_LABEL, Effect, Policy, Pool};
use crate::engine::text::some_of;

pub fn accounts(policy: &Policy, accounts: &Accounts) -> Vec<Item> {
    let mut items = Vec::new();
    for pool in &policy.pools {
        let namespaces = JobNamespaces::of(pool, accounts);
        items.extend(pool.jobs.service_account.iter().flat_map(|name| namespaces.for_every_job(name)));
        items.extend(pool.jobs.projects.iter().flat_map(|it| namespaces.for_one_project(&it.service_account, &it.id)));
    }
    let gives_any = policy.pools.iter().any(|it| it.jobs.service_account.is_some() || !it.jobs.projects.is_empty());
    or_ok(
        items,
        if gives_any {
            "every job account exists in the job namespaces that there are"
        } else {
            "the policy gives none"
        },
    )
}

struct JobNamespaces<'a> {
    pool: &'a Pool,
    accounts: &'a Accounts,
    named: BTreeSet<&'a str>,
    /// By a wildcard, which may match namespaces that never see a job.
    matched: Vec<&'a str>,
}

impl<'a> JobNamespaces<'a> {
    fn of(pool: &'a Pool, accounts: &'a Accounts) -> Self {
        let patterns = pool.runners.iter().flat_map(|runner| runner.job_namespace_patterns());
        let named: BTreeSet<&str> = patterns.map(|it| it.as_str()).filter(|name| !name.contains('*')).collect();
        let matched = accounts.namespaces().filter(|name| pool.runs_jobs_in(name) && !named.contains(name)).collect();
        Self { pool, accounts, named, matched }
    }

    fn for_every_job(&self, account: &str) -> Vec<Item> {
        let lacks_it = |namespace: &&str| self.accounts.get(namespace, account).is_none();
        let mut items = self.unusable(account);
        for namespace in self.named.iter().copied().filter(lacks_it) {
            items.push(fail(
                format!(
                    "account {namespace}/{account} of pool \"{}\" does not exist, so jobs run as default",
                    self.pool.name
                ),
                format!("kubectl create serviceaccount {account} -n {namespace}"),
            ));
        }
        let lacking: Vec<&str> = self.matched.iter().copied().filter(lacks_it).collect();
        if !lacking.is_empty() {
            let message =
                format!("account {account} of pool \"{}\" does not exist in {}", self.pool.name, some_of(lacking));
            items.push(advice(message, "Create it wherever jobs need it; elsewhere they run as default."));
        }
        items
    }

    /// Every copy of such an account is another way to its rights, so one is enough.
    fn for_one_project(&self, account: &str, project: &str) -> Vec<Item> {
        let all = self.named.iter().chain(&self.matched).copied();
        let (having, lacking): (Vec<&str>, Vec<&str>) =
            all.partition(|name| self.accounts.get(name, account).is_some());
        let about = format!("account {account} of project {project}");
        let mut items = self.unusable(account);
        match (&having[..], &lacking[..]) {
            (_, []) => {}
            ([], _) => {
                let message = format!("{about} does not exist in {}, so its jobs run as default", some_of(&lacking));
                let namespace = if let [only] = lacking[..] { only } else { "THE_NAMESPACE_OF_ITS_JOBS" };
                let remedy = format!("kubectl create serviceaccount {account} -n {namespace}");
                items.push(if self.named.is_empty() { advice(message, remedy) } else { fail(message, remedy) });
            }
            _ => items.push(ok(format!(
                "{about} is in {}; its jobs in {} run as default",
                some_of(having),
                some_of(lacking)
            ))),
        }
        items
    }

    fn unusable(&self, account: &str) -> Vec<Item> {
        let limits_secrets =
            |namespace: &&&str| self.accounts.get(namespace, account).is_some_and(|it| it.limits_secrets);
        let item = |namespace: &&str| {
            fail(
                format!(
                    "account {namespace}/{account} of pool \"{}\" would refuse the jobs' Secrets, so they run as default",
                    self.pool.name
                ),
                "Remove its kubernetes.io/enforce-mountable-secrets annotation.",
            )
        };
        self.named.iter().filter(limits_secrets).map(item).collect()
    }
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
            // A change to such a node goes with it, and its autoscaler would plan by the template anyway.
            let remedy = match faulty.iter().filter_map(|name| nodes.named(name)).any(Node::is_in_a_group) {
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
