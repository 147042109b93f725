//! Keeps the certificate Secret, `caBundle` and the served certificate in agreement.
//!
//! There is no leader. Every write names the `resourceVersion` that it read, so one replica wins each race.

use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tokio::sync::watch;

use super::apply::{apply, create_empty};
use super::retry::Retry;
use crate::cluster::registration::{Registration, Webhook};
use crate::cluster::{ApiError, Cluster};
use crate::server::State;
use crate::server::certs::rotation::{Rollover, Step, Stored, patience};
use crate::server::certs::{Bundle, issue};

const MANAGER: &str = "runner-gate-certificate";

pub enum Source {
    /// Issued here, for this long, and kept in the Secret.
    Secret { lifetime: Duration },
    /// The operator's own pair and CA.
    Files(watch::Receiver<Stored>),
}

struct Rotator<'a> {
    cluster: &'a Cluster,
    state: &'a State,
    source: Source,
    rollover: Rollover,
}

pub async fn maintain(cluster: &Cluster, state: &State, source: Source, mut changes: watch::Receiver<()>) {
    let mut retry = Retry::new(state, "certificate");
    let mut rotator = Rotator { cluster, state, source, rollover: Rollover::default() };
    loop {
        let Some(patience) = retry.attempt(rotator.reconcile()).await else { continue };
        let files_changed = async {
            match &mut rotator.source {
                Source::Files(files) => files.changed().await,
                Source::Secret { .. } => std::future::pending().await,
            }
        };
        tokio::select! {
            Ok(()) = changes.changed() => {}
            Ok(()) = files_changed => {}
            () = tokio::time::sleep(patience) => {}
        }
    }
}

impl Rotator<'_> {
    /// Returns how long it may wait if nothing changes.
    async fn reconcile(&mut self) -> anyhow::Result<Duration> {
        // Read before the Secret: if a peer publishes a newer bundle meanwhile, our write then conflicts.
        let mut registration = Registration::read(self.cluster).await?;
        let now = SystemTime::now();
        let stored = match self.source {
            Source::Secret { lifetime } => self.advance_secret(&registration, now, lifetime).await?,
            Source::Files(ref mut files) => keeping_published(files.borrow_and_update().clone(), &registration, now),
        };
        self.publish(&mut registration, &stored.bundle).await.context("cannot publish caBundle")?;

        let (published, now) = (registration.bundles(), SystemTime::now());
        self.rollover.observe(&stored.pair, &published, now);
        if let Some(pair) = self.rollover.due(self.state.certificate().as_ref(), &published, now) {
            self.state.set_certificate(pair.clone());
        }
        Ok(patience(&stored.pair, self.state.certificate().as_ref()))
    }

    async fn advance_secret(
        &self,
        registration: &Registration,
        now: SystemTime,
        lifetime: Duration,
    ) -> anyhow::Result<Stored> {
        let (hosts, name) = (registration.hosts()?, self.cluster.installation.child("tls"));
        ensure!(!hosts.is_empty(), "the webhook configurations hold no webhook; apply the manifests");
        let secrets = self.cluster.within::<Secret>(&self.cluster.installation.namespace);
        let mut secret = match secrets.get_opt(&name).await.map_err(ApiError::from)? {
            Some(secret) => secret,
            None => create_empty(self.cluster, &secrets, &name).await?,
        };
        let (stored, published) = (parse(&secret), registration.bundles());
        let [ca_crt, tls_crt, tls_key] = match self.rollover.step(stored.as_ref(), &hosts, &published, now) {
            Step::Keep => return stored.context("the Secret is unusable"),
            Step::Prune(bundle) => {
                [bundle.to_pem().into_bytes(), field(&secret, "tls.crt").to_vec(), field(&secret, "tls.key").to_vec()]
            }
            Step::Issue { why, keep } => {
                tracing::info!(why, "issuing a certificate");
                let issued =
                    issue(&hosts, now, lifetime).context("cannot issue a certificate for the registered address")?;
                [issued.ca_crt + &keep.to_pem(), issued.tls_crt, issued.tls_key].map(String::into_bytes)
            }
        }
        .map(ByteString);
        let fields = json!({"data": {"ca.crt": ca_crt, "tls.crt": tls_crt, "tls.key": tls_key}});
        secret = apply(&secrets, &(), &secret, MANAGER, fields)
            .await
            .with_context(|| format!("cannot write Secret {name}"))?;
        parse(&secret).context("the Secret was changed as it was written")
    }

    async fn publish(&self, registration: &mut Registration, bundle: &Bundle) -> Result<(), ApiError> {
        // Our own files say nothing of the other replicas', so their order and extras are left alone.
        let is_in_place = |found: &Bundle| match self.source {
            Source::Secret { .. } => found == bundle,
            Source::Files(_) => found.contains_all(bundle),
        };
        let pem = ByteString(bundle.to_pem().into_bytes());
        for configuration in &mut registration.0 {
            let webhooks = &configuration.webhooks;
            if !webhooks.iter().all(|webhook| is_in_place(&bundle_of(webhook))) {
                let entry = |name: &String| json!({"name": name, "clientConfig": {"caBundle": pem}});
                let fields = webhooks.iter().map(|webhook| entry(&webhook.name)).collect();
                configuration.own(self.cluster, MANAGER, fields).await?;
            }
        }
        Ok(())
    }
}

/// Mounted files reach each replica in its own time, so a CA stays published until it expires.
fn keeping_published(mut stored: Stored, registration: &Registration, now: SystemTime) -> Stored {
    for published in registration.bundles() {
        stored.bundle.keep_from(&published, now);
    }
    stored
}

fn parse(secret: &Secret) -> Option<Stored> {
    Stored::from_pem(field(secret, "ca.crt"), field(secret, "tls.crt"), field(secret, "tls.key"))
}

pub fn field<'s>(secret: &'s Secret, key: &str) -> &'s [u8] {
    secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[], |bytes| &bytes.0)
}

impl Registration {
    pub fn bundles(&self) -> Vec<Bundle> {
        self.webhooks().map(bundle_of).collect()
    }
}

fn bundle_of(webhook: &Webhook) -> Bundle {
    Bundle::from_pem(webhook.client_config.ca_bundle.as_ref().map_or(&[], |bytes| &bytes.0))
}
