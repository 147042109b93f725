//! Makes each check that the cluster allows.

use std::time::Duration;

use serde::Serialize;

use super::item::{Item, Status, unknown};
use super::runners::Injector;
use super::{
    daemon_sets, drift, escapes, failed_jobs, installation, native, neighbours, pools, replicas, rights, runners,
    suspension,
};
use crate::cluster::{Cluster, facts, installed};
use crate::engine::decide::{Accounts, Nodes};
use crate::engine::policy::Policy;
use crate::engine::rules::Rules;
use crate::gitlab::runner::{next_jobs, workloads};

#[derive(Serialize)]
pub struct Line {
    pub check: &'static str,
    #[serde(flatten)]
    pub item: Item,
}

#[derive(Default, Serialize)]
pub struct Checklist {
    pub checks: Vec<Line>,
}

/// `preview` replaces the installed policy, and comes with its text.
pub async fn examine(
    cluster: &Cluster,
    is_installed: bool,
    preview: Option<(Policy, String)>,
    since: Duration,
) -> Checklist {
    let mut list = Checklist::default();
    let is_exported = native::is_exported(cluster).await;
    let has_no_server = is_exported && !is_installed;
    if !has_no_server {
        list.add("registered", installation::registered(cluster).await);
    }
    if is_installed {
        list.add("replicas", replicas::examine(cluster).await);
        list.add("reachable", installation::reachable(cluster).await);
        list.add("certificate", installation::certificate(cluster).await);
    }
    let record = suspension::read(cluster, is_installed).await;
    if is_installed || is_exported {
        list.add("suspended", async { suspension::examine(cluster, is_installed, known(&record)?).await }.await);
    }
    let suspension = record.ok().and_then(|record| record.suspended);
    let is_preview = preview.is_some();
    if let Some((policy, text)) = preview.as_ref().filter(|_| is_installed) {
        list.add("your file", drift::examine(cluster, policy, text).await);
    }
    let loaded = match preview {
        None if is_installed => Some(installed::policy(cluster).await),
        preview => preview.map(|(policy, _)| Ok(policy)),
    };
    if let Some(loaded) = &loaded {
        list.add("policy", installation::policy(loaded));
    }
    let rules = loaded.and_then(Result::ok).map(Rules::new);
    if is_exported {
        list.add("export", native::export(cluster, rules.as_ref()).await);
    }
    let (nodes, managers) = (facts::list::<Nodes>(cluster).await, workloads::find(cluster).await);
    if let Some(rules) = &rules {
        // What the server publishes follows the installed policy, not a previewed one.
        if !is_preview {
            list.add("filters", installation::filters(cluster, rules).await);
            list.add("backstop", installation::backstop(cluster, rules).await);
            if suspension.is_none() {
                list.add("native injection", native::injection(cluster, rules).await);
            }
        }
        let policy = &match suspension.filter(|_| !is_preview) {
            Some(suspension) => suspension.lower(rules.policy.clone()),
            None => rules.policy.clone(),
        };
        let accounts = facts::list::<Accounts>(cluster).await;
        list.add("accounts", known(&accounts).map(|accounts| pools::accounts(policy, accounts)));
        list.add("nodes", known(&nodes).map(|nodes| pools::marks(policy, nodes)));
        list.add("architecture", known(&nodes).map(|nodes| pools::architecture(policy, nodes)));
        let injects_natively = is_exported || (policy.injects_natively && !list.has_failed("native injection"));
        let injector = match has_no_server || (!is_preview && list.has_failed("reachable")) {
            true if injects_natively => Injector::ApiServer,
            true => Injector::Nobody,
            false => Injector::Webhook,
        };
        let uncalled = installed::uncalled_namespaces(cluster).await;
        let snapshot = facts::snapshot(cluster, policy.clone().excluding(uncalled)).await;
        // A RuntimeClass that cannot be read is named for each runner that has one.
        let built_in = facts::built_in(cluster).await.unwrap_or_default();
        let jobs = next_jobs(managers.as_deref().unwrap_or_default(), &built_in);
        list.add(
            "runners",
            async { runners::examine(cluster, known(&snapshot)?, known(&managers)?, &jobs, injector).await }.await,
        );
        list.add("runners", async { escapes::examine(cluster, known(&snapshot)?, &jobs).await }.await);
        list.add("DaemonSets", async { daemon_sets::examine(cluster, known(&snapshot)?).await }.await);
    }
    list.add("rights", async { rights::examine(cluster, known(&managers)?).await }.await);
    list.add("job log", async { rights::events_in_log(cluster, known(&managers)?).await }.await);
    let of_first_job = managers.iter().flatten().find_map(|each| Some(each.namespace_of(each.executors.first()?)));
    list.add("other webhooks", neighbours::examine(cluster, of_first_job.unwrap_or("default")).await);
    list.add("failed jobs", async { failed_jobs::examine(cluster, rules.as_ref(), known(&nodes)?, since).await }.await);
    list
}

/// One failed read leaves several checks unmade.
fn known<T>(read: &anyhow::Result<T>) -> anyhow::Result<&T> {
    read.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))
}

impl Checklist {
    fn add(&mut self, check: &'static str, items: anyhow::Result<Vec<Item>>) {
        let items = items.unwrap_or_else(|error| vec![unknown(format!("{error:#}"))]);
        self.checks.extend(items.into_iter().map(|item| Line { check, item }));
    }

    fn has_failed(&self, check: &str) -> bool {
        self.checks.iter().any(|line| line.check == check && line.item.status == Status::Fail)
    }

    pub fn count(&self, status: Status) -> usize {
        self.checks.iter().filter(|line| line.item.status == status).count()
    }
}
