//! The two webhook configurations. The manifests own them; the server only fills in a field or two.

use anyhow::{Context, ensure};
use axum::http::Uri;
use itertools::Itertools;
/// A mutating webhook has all of these fields too.
pub use k8s_openapi::api::admissionregistration::v1::ValidatingWebhook as Webhook;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::client::{Cluster, Installation};
use super::error::ApiError;

pub const PROBE_WEBHOOK: &str = "probe.runner-gate.internal";
pub const KINDS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
/// Mutating configurations run in the order of their names.
pub const MUTATING_PREFIX: &str = "00-";

/// A configuration of either kind, as last read.
pub struct Configuration {
    pub kind: &'static str,
    pub object: DynamicObject,
    pub webhooks: Vec<Webhook>,
}

/// The configurations that exist: one or both.
pub struct Registration(pub Vec<Configuration>);

/// The kind and the name of each of an installation's configurations.
pub fn objects(Installation { name, .. }: &Installation) -> [(&'static str, String); 2] {
    [(KINDS[0], format!("{MUTATING_PREFIX}{name}")), (KINDS[1], name.clone())]
}

impl Registration {
    pub async fn read(cluster: &Cluster) -> anyhow::Result<Self> {
        let (mut found, objects) = (Vec::new(), objects(&cluster.installation));
        for (kind, name) in &objects {
            let object = cluster.admission("v1", kind).get_opt(name).await.map_err(ApiError::from)?;
            found.extend(object.map(|object| Configuration::new(kind, object)).transpose()?);
        }
        let [(_, mutating), (_, validating)] = objects;
        ensure!(
            !found.is_empty(),
            "the webhook configurations {mutating} and {validating} do not exist; apply the manifests"
        );
        Ok(Self(found))
    }

    pub fn webhooks(&self) -> impl Iterator<Item = &Webhook> {
        self.0.iter().flat_map(|configuration| &configuration.webhooks)
    }

    /// The names that the API server expects in the serving certificate.
    pub fn hosts(&self) -> anyhow::Result<Vec<String>> {
        self.webhooks().map(host).process_results(|hosts| hosts.sorted().dedup().collect())
    }

    /// What the server's own objects belong to, so that uninstalling removes them even with the pods down.
    pub fn owner(&self) -> Option<Value> {
        let Configuration { kind, object, .. } = self.0.last()?;
        let (name, uid) = (object.name_any(), object.uid());
        Some(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "name": name, "uid": uid}))
    }
}

impl Configuration {
    pub fn new(kind: &'static str, mut object: DynamicObject) -> Result<Self, ApiError> {
        let webhooks: Option<_> =
            serde_json::from_value(object.data["webhooks"].take()).map_err(kube::Error::SerdeError)?;
        Ok(Self { kind, object, webhooks: webhooks.unwrap_or_default() })
    }
}

pub fn fails_open(webhook: &Webhook) -> bool {
    webhook.failure_policy.as_deref() == Some("Ignore")
}

fn host(webhook: &Webhook) -> anyhow::Result<String> {
    if let Some(service) = &webhook.client_config.service {
        return Ok(format!("{}.{}.svc", service.name, service.namespace));
    }
    let url: Option<Uri> = webhook.client_config.url.as_ref().and_then(|url| url.parse().ok());
    let host =
        url.as_ref().and_then(Uri::host).with_context(|| format!("webhook {} has no usable address", webhook.name))?;
    Ok(host.trim_matches(['[', ']']).to_owned())
}
