//! Finds an installation from outside, whatever its name and namespace, and reads what it is made of.

use anyhow::{Context, bail};
use itertools::Itertools;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube::api::ListParams;

use super::client::{Cluster, Installation};
use super::clock::today;
use super::error::ApiError;
use super::registration::{Configuration, KINDS, MUTATING_PREFIX, PROBE_WEBHOOK, Registration};
use crate::engine::policy::{self, Policy};
use crate::engine::text::json::items;

/// Every webhook configuration in the cluster, ours or not.
pub async fn configurations(cluster: &Cluster) -> anyhow::Result<Vec<Configuration>> {
    let mut all = Vec::new();
    for kind in KINDS {
        let objects = cluster.admission("v1", kind).list(&ListParams::default()).await.map_err(ApiError::from);
        for object in objects.context("cannot list webhook configurations")? {
            all.push(Configuration::new(kind, object)?);
        }
    }
    Ok(all)
}

pub async fn find(cluster: &Cluster, name: Option<&str>) -> anyhow::Result<Option<Installation>> {
    let mut found: Vec<Installation> = configurations(cluster).await?.iter().filter_map(installation_of).collect();
    found.retain(|installation| name.is_none_or(|name| installation.name == name));
    found.sort_by(|a, b| a.name.cmp(&b.name));
    found.dedup_by(|a, b| a.name == b.name);
    if found.len() > 1 {
        bail!(
            "there are several installations ({}); choose one with --name",
            found.iter().map(|it| &it.name).join(", ")
        );
    }
    Ok(found.pop())
}

/// The probe webhook selects the installation's namespace, also where the registration is by URL.
fn installation_of(configuration: &Configuration) -> Option<Installation> {
    let probe = configuration.webhooks.iter().find(|webhook| webhook.name == PROBE_WEBHOOK)?;
    let namespace = probe.namespace_selector.as_ref()?.match_labels.as_ref()?.get("kubernetes.io/metadata.name")?;
    let prefix = if configuration.kind == KINDS[0] { MUTATING_PREFIX } else { "" };
    Some(Installation {
        name: configuration.object.name_any().strip_prefix(prefix)?.to_owned(),
        namespace: namespace.clone(),
    })
}

pub async fn policy(cluster: &Cluster) -> anyhow::Result<Policy> {
    let namespace = &cluster.installation.namespace;
    let source = format!("ConfigMap {namespace}/{}: policy.yaml", cluster.installation.child("policy"));
    Ok(policy::parse(policy_text(cluster).await?.as_bytes(), &source, namespace)?.on_day(today()))
}

pub async fn policy_text(cluster: &Cluster) -> anyhow::Result<String> {
    let (namespace, name) = (&cluster.installation.namespace, cluster.installation.child("policy"));
    let source = format!("ConfigMap {namespace}/{name}");
    let config_map = cluster.within::<ConfigMap>(namespace).get(&name).await.map_err(ApiError::from);
    let mut data = config_map.with_context(|| format!("cannot read {source}"))?.data.unwrap_or_default();
    data.remove("policy.yaml").with_context(|| format!("{source} has no key policy.yaml"))
}

/// The namespaces whose pods are not sent to the webhook, or would not be once it is installed.
pub async fn uncalled_namespaces(cluster: &Cluster) -> Vec<String> {
    let registration = Registration::read(cluster).await.unwrap_or(Registration(Vec::new()));
    let selectors = registration.webhooks().filter_map(|it| it.namespace_selector.clone()?.match_expressions);
    let by_name =
        selectors.flatten().filter(|each| each.key == "kubernetes.io/metadata.name" && each.operator == "NotIn");
    by_name
        .flat_map(|each| each.values.unwrap_or_default())
        .chain(["kube-system".into(), cluster.installation.namespace.clone()])
        .collect()
}

/// The Secret that the server's certificate comes from: the one that it mounts, or else its own.
pub async fn certificate_secret(cluster: &Cluster) -> Result<Option<Secret>, ApiError> {
    let Installation { name, namespace } = &cluster.installation;
    let deployment = cluster.within::<Deployment>(namespace).get_opt(name).await?;
    let mut volumes = deployment.and_then(|each| each.spec?.template.spec?.volumes).into_iter().flatten();
    let mounted = volumes.find(|volume| volume.name == "tls").and_then(|volume| volume.secret?.secret_name);
    Ok(cluster.within(namespace).get_opt(&mounted.unwrap_or_else(|| cluster.installation.child("tls"))).await?)
}

/// Whether a call to this Service has anywhere to go.
pub async fn has_endpoints(cluster: &Cluster, namespace: &str, name: &str) -> Result<bool, ApiError> {
    let Some(service) = cluster.within::<Service>(namespace).get_opt(name).await? else { return Ok(false) };
    let params = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
    let slices = serde_json::json!(cluster.within::<EndpointSlice>(namespace).list(&params).await?.items);
    let mut endpoints = items(&slices).flat_map(|slice| items(&slice["endpoints"]));
    Ok(service.spec.is_some_and(|spec| spec.external_name.is_some())
        || endpoints.any(|endpoint| endpoint["conditions"]["ready"] != false))
}
