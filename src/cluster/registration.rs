//! The two webhook configurations. The manifests own them; the server only fills in a field or two.

use anyhow::{Context, ensure};
use axum::http::Uri;
use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MutatingWebhookConfiguration, RuleWithOperations, ValidatingWebhookConfiguration,
    WebhookClientConfig,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use kube::Resource;

use super::client::Cluster;
use super::error::ApiError;
use crate::certs::Bundle;

pub const PROBE_WEBHOOK: &str = "probe.runner-gate.internal";

/// A configuration of either kind, as last read.
#[derive(Clone, Debug)]
pub enum Configuration {
    Mutating(MutatingWebhookConfiguration),
    Validating(ValidatingWebhookConfiguration),
}

/// What the two kinds of webhook have in common.
pub struct Webhook<'c> {
    pub name: &'c str,
    pub client: &'c WebhookClientConfig,
    pub conditions: &'c [MatchCondition],
    pub rules: &'c [RuleWithOperations],
    pub namespaces: Option<&'c LabelSelector>,
    pub fails_open: bool,
}

/// The configurations that exist: one or both.
pub struct Registration(pub Vec<Configuration>);

impl Registration {
    pub async fn read(cluster: &Cluster) -> anyhow::Result<Self> {
        let (mutating, validating) = (cluster.installation.mutating_configuration(), &cluster.installation.name);
        let found = [
            cluster.all().get_opt(&mutating).await.map_err(ApiError::from)?.map(Configuration::Mutating),
            cluster.all().get_opt(validating).await.map_err(ApiError::from)?.map(Configuration::Validating),
        ];
        let found: Vec<Configuration> = found.into_iter().flatten().collect();
        ensure!(
            !found.is_empty(),
            "the webhook configurations {mutating} and {validating} do not exist; apply the manifests"
        );
        Ok(Self(found))
    }

    pub fn webhooks(&self) -> impl Iterator<Item = Webhook<'_>> {
        self.0.iter().flat_map(Configuration::webhooks)
    }

    /// The names that the API server expects in the serving certificate.
    pub fn hosts(&self) -> anyhow::Result<Vec<String>> {
        let mut hosts = self.webhooks().map(|webhook| webhook.host()).collect::<anyhow::Result<Vec<_>>>()?;
        hosts.sort();
        hosts.dedup();
        Ok(hosts)
    }

    pub fn bundles(&self) -> Vec<Bundle> {
        self.webhooks().map(|webhook| webhook.bundle()).collect()
    }

    /// What the certificate Secret belongs to, so that uninstalling removes it even with the pods down.
    pub fn owner(&self) -> Option<OwnerReference> {
        match self.0.last()? {
            Configuration::Mutating(configuration) => configuration.owner_ref(&()),
            Configuration::Validating(configuration) => configuration.owner_ref(&()),
        }
    }
}

impl Configuration {
    pub fn name(&self) -> &str {
        let metadata = match self {
            Self::Mutating(configuration) => &configuration.metadata,
            Self::Validating(configuration) => &configuration.metadata,
        };
        metadata.name.as_deref().unwrap_or_default()
    }

    pub fn webhooks(&self) -> Vec<Webhook<'_>> {
        macro_rules! view {
            ($configuration:expr) => {
                $configuration.webhooks.iter().flatten().map(|webhook| Webhook {
                    name: &webhook.name,
                    client: &webhook.client_config,
                    conditions: webhook.match_conditions.as_deref().unwrap_or_default(),
                    rules: webhook.rules.as_deref().unwrap_or_default(),
                    namespaces: webhook.namespace_selector.as_ref(),
                    fails_open: webhook.failure_policy.as_deref() == Some("Ignore"),
                })
            };
        }
        match self {
            Self::Mutating(configuration) => view!(configuration).collect(),
            Self::Validating(configuration) => view!(configuration).collect(),
        }
    }
}

impl Webhook<'_> {
    pub fn is_probe(&self) -> bool {
        self.name == PROBE_WEBHOOK
    }

    pub fn bundle(&self) -> Bundle {
        Bundle::from_pem(self.client.ca_bundle.as_ref().map_or(&[], |bytes| &bytes.0))
    }

    fn host(&self) -> anyhow::Result<String> {
        if let Some(service) = &self.client.service {
            return Ok(format!("{}.{}.svc", service.name, service.namespace));
        }
        let url: Option<Uri> = self.client.url.as_ref().and_then(|url| url.parse().ok());
        let host =
            url.as_ref().and_then(Uri::host).with_context(|| format!("webhook {} has no usable address", self.name))?;
        Ok(host.trim_matches(['[', ']']).to_owned())
    }
}
