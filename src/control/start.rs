//! Starts every background task.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
    ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use kube::api::ApiResource;
use kube::runtime::watcher::{Config, Event};
use tokio::sync::watch;
use tokio::time::sleep;

use super::certificates::{self, Source};
use super::ledger::LedgerWriter;
use super::membership::Membership;
use super::publisher::Publisher;
use super::reload::TlsFiles;
use super::tasks::Tasks;
use super::{job_events, scan, self_check};
use crate::cluster::follow::follow;
use crate::cluster::policies::{self, MUTATING, MUTATING_BINDING};
use crate::cluster::{Cluster, Projection, Retry, facts};
use crate::decide::{Accounts, AllowLists, Nodes};
use crate::native::mutating::{ACCOUNT, PLACEMENT};
use crate::rules::Rules;
use crate::server::State;

pub enum Certificate {
    Issued { lifetime: Duration },
    Files(TlsFiles),
}

/// How often each task runs. An interval of zero turns the task off.
pub struct Schedule {
    pub self_check: Duration,
    pub scan: Duration,
    pub ledger: Duration,
    pub job_events: bool,
}

/// What is left to do once the tasks have stopped.
pub struct Shutdown {
    membership: Rc<Membership>,
    ledger_writer: Option<Rc<LedgerWriter>>,
}

struct Starter<'a> {
    cluster: &'a Cluster,
    state: &'a Arc<State>,
    tasks: &'a mut Tasks,
    changes: watch::Sender<()>,
}

pub fn start(
    cluster: &Cluster,
    state: &Arc<State>,
    tasks: &mut Tasks,
    certificate: Certificate,
    schedule: Schedule,
    proposals: watch::Receiver<Arc<Rules>>,
) -> anyhow::Result<Shutdown> {
    let installation = &cluster.installation;
    let mut starter = Starter { cluster, state, tasks, changes: watch::Sender::new(()) };
    starter.keep_certificate(certificate)?;
    starter.signal_changes::<MutatingWebhookConfiguration>(None, installation.mutating_configuration());
    starter.signal_changes::<ValidatingWebhookConfiguration>(None, installation.name.clone());
    starter.signal_changes::<ValidatingAdmissionPolicy>(None, installation.child("backstop"));
    starter.signal_changes::<ValidatingAdmissionPolicyBinding>(None, installation.child("backstop"));

    starter.signal_mutating_policies(proposals.clone());
    let Starter { tasks, changes, .. } = starter;
    tasks.spawn("nodes", facts::watch::<Nodes>(cluster.clone(), Arc::clone(state)));
    tasks.spawn("accounts", facts::watch::<Accounts>(cluster.clone(), Arc::clone(state)));
    tasks.spawn("namespaces", facts::watch::<AllowLists>(cluster.clone(), Arc::clone(state)));
    let membership = Membership::new(cluster.clone());
    tasks.spawn("roster", Rc::clone(&membership).keep_beating(Retry::new(state, "roster")));
    tasks.spawn(
        "publisher",
        Publisher::new(cluster.clone(), Arc::clone(state), Rc::clone(&membership)).run(proposals, changes.subscribe()),
    );
    if !schedule.self_check.is_zero() {
        tasks.spawn("self-check", self_check::repeat(cluster.clone(), Arc::clone(state), schedule.self_check));
    }
    if !schedule.scan.is_zero() {
        tasks.spawn(
            "scan",
            scan::repeat(cluster.clone(), Arc::clone(state), schedule.scan, membership.replicas.subscribe()),
        );
    }
    if schedule.job_events {
        tasks.spawn("job events", job_events::run(cluster.clone(), Arc::clone(state), membership.replicas.subscribe()));
    }
    let ledger_writer = (!schedule.ledger.is_zero())
        .then(|| LedgerWriter::new(cluster.clone(), Arc::clone(state), Rc::clone(&membership)));
    ledger_writer
        .iter()
        .for_each(|ledger_writer| tasks.spawn("ledger", Rc::clone(ledger_writer).keep_writing(schedule.ledger)));
    Ok(Shutdown { membership, ledger_writer })
}

impl Shutdown {
    pub async fn say(self) {
        if let Some(ledger_writer) = self.ledger_writer {
            let _ = tokio::time::timeout(Duration::from_secs(5), ledger_writer.flush()).await;
        }
        // To leave first would look like the loss of that last write.
        self.membership.leave().await;
    }
}

impl Starter<'_> {
    fn keep_certificate(&mut self, certificate: Certificate) -> anyhow::Result<()> {
        let (cluster, state) = (self.cluster.clone(), Arc::clone(self.state));
        let source = match certificate {
            Certificate::Issued { lifetime } => {
                self.signal_changes::<Secret>(
                    Some(cluster.installation.namespace.clone()),
                    cluster.installation.child("tls"),
                );
                Source::Secret { lifetime }
            }
            Certificate::Files(files) => {
                let (poller, stored, has_ca) =
                    (files.poller(), files.load().context("--tls-cert")?, files.ca.is_some());
                let (publisher, loaded) = watch::channel(stored.clone());
                self.tasks.spawn("certificate files", files.reload(poller, Arc::clone(&state), publisher));
                if !has_ca {
                    state.set_certificate(stored.pair);
                    return Ok(());
                }
                Source::Files(loaded)
            }
        };
        self.tasks.spawn("certificate", certificates::maintain(cluster, state, source, self.changes.subscribe()));
        Ok(())
    }

    fn signal_changes<K: Resource<DynamicType = ()>>(&mut self, namespace: Option<String>, name: String) {
        let watcher = self.watcher();
        self.tasks.spawn("registration", watcher.signal(ApiResource::erase::<K>(&()), namespace, name));
    }

    /// The rights for these come with `injectNatively`, so nothing is watched before a policy has that key.
    fn signal_mutating_policies(&mut self, mut proposals: watch::Receiver<Arc<Rules>>) {
        let watchers =
            [(MUTATING, PLACEMENT), (MUTATING, ACCOUNT), (MUTATING_BINDING, PLACEMENT)].map(|it| (self.watcher(), it));
        let cluster = self.cluster.clone();
        self.tasks.spawn("registration", async move {
            let _ = proposals.wait_for(|rules| rules.policy.injects_natively).await;
            let version = loop {
                match cluster.mutating_version().await {
                    Ok(Some(version)) => break version,
                    _ => sleep(Duration::from_secs(60)).await,
                }
            };
            let signals = watchers.map(|(watcher, (kind, suffix))| {
                watcher.signal(policies::resource(version, kind), None, cluster.installation.child(suffix))
            });
            join_all(signals).await;
        });
    }

    fn watcher(&self) -> Watcher {
        Watcher {
            cluster: self.cluster.clone(),
            changes: self.changes.clone(),
            retry: Retry::new(self.state, "registration"),
        }
    }
}

struct Watcher {
    cluster: Cluster,
    changes: watch::Sender<()>,
    retry: Retry,
}

impl Watcher {
    /// Whoever is woken reads afresh, and so never acts on a stale copy.
    async fn signal(self, kind: ApiResource, namespace: Option<String>, name: String) {
        // The field selector is also what lets RBAC limit list and watch to this one name.
        let config = Config::default().timeout(30).fields(&format!("metadata.name={name}"));
        let signal = |news: Vec<Event<Projection>>| {
            if news.iter().any(|event| !matches!(event, Event::Init)) {
                self.changes.send_replace(());
            }
        };
        follow(&self.cluster, kind, namespace.as_deref(), config, self.retry, signal).await;
    }
}
