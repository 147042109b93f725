//! Checks the cluster's GitLab runners against the policy.

use super::item::{Item, advice, fail, or_ok};
use crate::cluster::Cluster;
use crate::policy::{Policy, Pool};
use crate::runner::{Manager, managers};
use crate::text::count;

pub async fn examine(cluster: &Cluster, policy: &Policy) -> anyhow::Result<Vec<Item>> {
    let managers = managers::find(cluster).await?;
    let mut items = Vec::new();
    for manager in &managers {
        let Manager { name, namespace, account, .. } = manager;
        for jobs in manager.job_namespaces() {
            let pool = pool_of(policy, manager, jobs);
            if pool.is_none() {
                let elsewhere =
                    if jobs == namespace { String::new() } else { format!(", jobNamespaces: [\"{jobs}\"]") };
                items.push(fail(
                    format!("the policy does not list runner {namespace}/{name}, so its jobs in {jobs} are not injected, and are rejected if they aim at a pool"),
                    format!("Add this under a pool's runners (a pool needs no nodes): - {{namespace: {namespace}, serviceAccount: {account}{elsewhere}}}"),
                ));
            }
            if ["kube-system", &cluster.installation.namespace].contains(&jobs) {
                items.push(fail(
                    format!("runner {namespace}/{name} runs its jobs in {jobs}, which is never sent to the webhook"),
                    "Run the jobs in another namespace.",
                ));
            }
            let injected = pool.and_then(|pool| pool.jobs.service_account.as_deref()).unwrap_or("default");
            if jobs == namespace
                && manager.executors.iter().any(|executor| executor.account().unwrap_or(injected) == account)
            {
                items.push(advice(
                    format!("the jobs of runner {namespace}/{name} get the manager's own account, so any job can create pods and read the runner's token"),
                    "Give jobs an account of their own, such as examples/deploy/job-account.yaml.",
                ));
            }
        }
    }
    Ok(or_ok(
        items,
        format!(
            "the policy lists every runner ({} found), and no job gets a manager's account",
            count(managers.len(), "manager")
        ),
    ))
}

fn pool_of<'p>(policy: &'p Policy, manager: &Manager, job_namespace: &str) -> Option<&'p Pool> {
    let mut pools = policy.pools.iter();
    pools.find(|pool| {
        pool.runners.iter().any(|runner| runner.trusts(&manager.namespace, &manager.account, job_namespace))
    })
}
