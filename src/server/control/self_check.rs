//! Checks the path from the API server to the webhook. Failing open hides a dead one; this does not.
//!
//! The check is a dry run of a ConfigMap that only the probe webhooks match. Each route answers it with
//! a warning, and a route that was not reached leaves none.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use axum::http::header::WARNING;
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use strum::VariantArray;
use tokio::time::sleep;

use super::events::Notice;
use super::retry::Retry;
use crate::cluster::registration::{PROBE_WEBHOOK, Registration};
use crate::cluster::{ApiError, Cluster, unix_seconds, within};
use crate::engine::admission::{PROBE_LABEL, Route};
use crate::server::State;

/// The first call after a rollout can be refused while kube-proxy catches up.
const FAILURES_BEFORE_ALARM: u32 = 2;
const RECHECK: Duration = Duration::from_secs(3);
const CHECK_TIMEOUT: Duration = Duration::from_secs(35);
/// Endpoints trail readiness, so a new installation is unreachable for a moment.
const START_GRACE: Duration = Duration::from_secs(10);
/// Events expire after an hour.
const REPEAT_EVENT: Duration = Duration::from_secs(1800);

pub const REMEDY: &str = "Likely causes and remedies: no ready pod (see the pods' logs); a firewall or NetworkPolicy between the \
    control plane and the pods (allow the pods' webhook port, 10250 by default); a control plane with no route to pods (set \
    hostNetwork.enabled) or to Services (set webhook.url); a caBundle that does not match the certificate (run `runner-gate doctor`). \
    With injectNatively and backstop in the policy, the API server does most of the work by itself.";

/// Why a check did not pass.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the API server cannot reach {0}")]
    Unreachable(String),
    #[error("the self-check could not run: {0:#}")]
    NotRun(anyhow::Error),
}

pub async fn check(cluster: &Cluster) -> Result<(), Failure> {
    match within(CHECK_TIMEOUT, missed_routes(cluster)).await.map_err(Failure::NotRun)? {
        missed if missed.is_empty() => Ok(()),
        missed => Err(Failure::Unreachable(missed.join(" and "))),
    }
}

async fn missed_routes(cluster: &Cluster) -> anyhow::Result<Vec<String>> {
    ensure_probes_speak_for_all(&Registration::read(cluster).await?)?;
    let installation = &cluster.installation;
    let name = installation.child("probe");
    let probe = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {PROBE_LABEL: installation.name}},
    });
    let request = kube::core::Request::new(ConfigMap::url_path(&(), Some(&installation.namespace)));
    let request = request.patch(&name, &PatchParams::apply("runner-gate").dry_run(), &Patch::Apply(probe))?;
    let (response, body) = cluster.client.send(request.map(Into::into)).await.map_err(ApiError::from)?.into_parts();

    let warnings: Vec<&str> =
        response.headers.get_all(WARNING).iter().filter_map(|warning| warning.to_str().ok()).collect();
    let was_missed = |route: &Route| !warnings.iter().any(|warning| warning.contains(&route.probe_answer()));
    let missed: Vec<String> =
        Route::VARIANTS.iter().filter(|route| was_missed(route)).map(|route| route.path()).collect();
    // A quota or another webhook may refuse the ConfigMap after both routes have answered.
    if !missed.is_empty() && !response.status.is_success() {
        let status = serde_json::from_slice(&body.collect().await.map_err(ApiError::from)?.to_bytes());
        bail!(ApiError::from(status.map_or_else(kube::Error::SerdeError, kube::Error::Api)));
    }
    Ok(missed)
}

fn ensure_probes_speak_for_all(registration: &Registration) -> anyhow::Result<()> {
    ensure!(registration.0.len() == 2, "one of the two webhook configurations does not exist; apply the manifests");
    for configuration in &registration.0 {
        let webhooks = &configuration.webhooks;
        let Some(probe) = webhooks.iter().find(|webhook| webhook.name == PROBE_WEBHOOK) else {
            bail!("a probe webhook is missing; apply the manifests")
        };
        if let Some(other) = webhooks.iter().find(|webhook| webhook.client_config != probe.client_config) {
            bail!("the clientConfig of {} differs from that of {}; apply the manifests", other.name, probe.name);
        }
    }
    Ok(())
}

pub async fn repeat(cluster: &Cluster, state: &State, interval: Duration) {
    let retry = Retry::new(state, "self-check");
    let reachable = state.telemetry.metrics.reachable();
    let started = Instant::now();
    let (mut failures, mut announced) = (0, None::<Instant>);
    let mut last_pass = None;
    loop {
        let result = check(cluster).await;
        // The outage began some time before the check that found it.
        let before = std::mem::replace(&mut last_pass, result.is_ok().then(unix_seconds));
        if let (Some(before), Err(Failure::Unreachable(_))) = (before, &result) {
            state.telemetry.recorder.note_outage([before, unix_seconds()]);
        }
        failures = if result.is_ok() { 0 } else { failures + 1 };
        let is_starting = reachable.get() == 0 && started.elapsed() < START_GRACE;
        let announcement = match result {
            Ok(()) => {
                if reachable.set(1) == 0 {
                    tracing::info!("the API server reaches the webhook");
                }
                announced.take().map(|_| "The API server reaches runner-gate again.".to_owned())
            }
            Err(_) if failures < FAILURES_BEFORE_ALARM || is_starting || state.is_draining() => None,
            Err(failure) => {
                reachable.set(0);
                let message = match failure {
                    Failure::Unreachable(_) => {
                        format!("runner-gate is unreachable, so pods are admitted unchecked: {failure}. {REMEDY}")
                    }
                    Failure::NotRun(_) => format!("runner-gate may be unreachable: {failure}"),
                };
                tracing::error!("{message}");
                announced.is_none_or(|when| when.elapsed() >= REPEAT_EVENT).then_some(message)
            }
        };
        if let Some(message) = announcement {
            match within(CHECK_TIMEOUT, announce(cluster, failures > 0, message)).await {
                Ok(()) => announced = (failures > 0).then(Instant::now),
                Err(error) => retry.report(&error),
            }
        }
        let is_settled = failures == 0 || announced.is_some();
        let soon = if is_starting { RECHECK / 6 } else { RECHECK };
        sleep(if is_settled { interval } else { soon.min(interval) }).await;
    }
}

async fn announce(cluster: &Cluster, is_warning: bool, message: String) -> anyhow::Result<()> {
    let (installation, minute) = (&cluster.installation, unix_seconds() / 60);
    let reason = if is_warning { "WebhookUnreachable" } else { "WebhookReachable" };
    let name = format!("{}.{}.{minute}", installation.name, reason.to_lowercase());
    let about = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "namespace": installation.namespace, "name": installation.name,
    });
    Ok(cluster.notify(Notice { name, about, is_warning, reason, message }).await?)
}
