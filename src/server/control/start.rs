//! Runs every background task, and ends them in order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::future::join_all;
use itertools::iproduct;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ApiResource;
use kube::runtime::watcher::{Config, Event};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::certificates::{self, Source};
use super::follow::follow;
use super::ledger::LedgerWriter;
use super::membership::Membership;
use super::publisher::Publisher;
use super::reload::{PolicyFile, TlsFiles};
use super::retry::Retry;
use super::tasks::Tasks;
use super::{facts, job_events, scan, self_check, suspension};
use crate::cluster::policies::{MUTATING, MUTATING_BINDING, VALIDATING, VALIDATING_BINDING, resource};
use crate::cluster::{Cluster, Projection, registration};
use crate::engine::decide::{Accounts, AllowLists, Nodes};
use crate::engine::native::backstop::Part;
use crate::engine::native::mutating::{ACCOUNT, PLACEMENT};
use crate::server::State;

/// An interval of zero turns its task off.
pub struct Settings {
    pub policy: PolicyFile,
    /// With none, the server issues its own certificate.
    pub tls_files: Option<TlsFiles>,
    pub cert_lifetime: Duration,
    pub self_check: Duration,
    pub scan: Duration,
    pub ledger: Duration,
    pub job_events: bool,
}

/// Runs the tasks for as long as `serving` does.
pub async fn run(
    cluster: &Cluster,
    state: &State,
    settings: Settings,
    serving: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let (installation, membership) = (&cluster.installation, Membership::new(cluster));
    let ledger = (!settings.ledger.is_zero()).then(|| LedgerWriter::new(cluster, state, &membership));
    let (proposals, changes) = (watch::Sender::new(Arc::clone(&state.snapshot().rules)), watch::Sender::new(()));
    // Whoever is woken reads afresh, and so never acts on a stale copy.
    let signal_changes = async |kind: ApiResource, namespace: Option<&str>, name: String| {
        // The field selector is also what lets RBAC limit list and watch to this one name.
        let config = Config::default().timeout(30).fields(&format!("metadata.name={name}"));
        let signal = |news: Vec<Event<Projection>>| {
            changes.send_if_modified(|()| news.iter().any(|event| !matches!(event, Event::Init)));
        };
        follow(cluster, kind, namespace, config, Retry::new(state, "registration"), signal).await;
    };

    let mut tasks = Tasks::default();
    tasks.add("policy", settings.policy.reload(state, &proposals));
    let maintain = |source: Source| certificates::maintain(cluster, state, source, changes.subscribe());
    if let Some(files) = settings.tls_files {
        let (poller, stored) = (files.poller(), files.load().context("--tls-cert")?);
        let (publisher, loaded) = watch::channel(stored.clone());
        match files.ca {
            Some(_) => tasks.add("certificate", maintain(Source::Files(loaded))),
            None => state.set_certificate(stored.pair),
        }
        tasks.add("certificate files", files.reload(poller, state, publisher));
    } else {
        let (kind, namespace) = (ApiResource::erase::<Secret>(&()), Some(&*installation.namespace));
        tasks.add("registration", signal_changes(kind, namespace, installation.child("tls")));
        tasks.add("certificate", maintain(Source::Secret { lifetime: settings.cert_lifetime }));
    }
    let record = installation.child(suspension::SUFFIX);
    tasks.add(
        "registration",
        signal_changes(ApiResource::erase::<ConfigMap>(&()), Some(&installation.namespace), record),
    );
    let of_backstop = iproduct!([VALIDATING, VALIDATING_BINDING], Part::ALL)
        .map(|(kind, part)| (kind, installation.child(part.suffix())));
    for (kind, name) in registration::objects(installation).into_iter().chain(of_backstop) {
        tasks.add("registration", signal_changes(resource("v1", kind), None, name));
    }
    tasks.add("registration", async {
        // The rights for these come with `injectNatively`, so nothing is watched before a policy has that key.
        let _ = proposals.subscribe().wait_for(|rules| rules.policy.injects_natively).await;
        let version = loop {
            match cluster.mutating_version().await {
                Ok(Some(version)) => break version,
                _ => sleep(Duration::from_secs(60)).await,
            }
        };
        let objects = [(MUTATING, PLACEMENT), (MUTATING, ACCOUNT), (MUTATING_BINDING, PLACEMENT)];
        join_all(objects.map(|(kind, end)| signal_changes(resource(version, kind), None, installation.child(end))))
            .await;
    });
    tasks.add("nodes", facts::watch::<Nodes>(cluster, state));
    tasks.add("accounts", facts::watch::<Accounts>(cluster, state));
    tasks.add("namespaces", facts::watch::<AllowLists>(cluster, state));
    tasks.add("membership", membership.keep_beating(Retry::new(state, "roster")));
    tasks.add("publisher", Publisher::new(cluster, state, &membership).run(proposals.subscribe(), changes.subscribe()));
    if !settings.self_check.is_zero() {
        tasks.add("self-check", self_check::repeat(cluster, state, settings.self_check));
    }
    if !settings.scan.is_zero() {
        tasks.add("scan", scan::repeat(cluster, state, settings.scan, membership.replicas.subscribe()));
    }
    if settings.job_events {
        tasks.add("job events", job_events::run(cluster, state, membership.replicas.subscribe()));
    }
    if let Some(ledger) = &ledger {
        tasks.add("ledger", ledger.keep_writing(settings.ledger));
    }

    tokio::select! {
        biased;
        served = serving => served?,
        name = tasks.first_to_end() => bail!("the {name} task died"),
    }
    if let Some(ledger) = &ledger {
        let _ = timeout(Duration::from_secs(5), ledger.flush()).await;
    }
    // To leave first would look like the loss of that last write.
    membership.leave().await;
    Ok(())
}
