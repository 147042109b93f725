//! Checks for other webhooks that can stop every pod, which is easily blamed on ours.

use std::time::{Duration, Instant};

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::PostParams;
use serde_json::json;

use super::item::{Item, advice, fail, or_ok};
use crate::cluster::registration::fails_open;
use crate::cluster::{ApiError, Cluster, installed};
use crate::engine::text::some_of;
use crate::gitlab::failure::{Source, diagnose_text};

/// Creating a pod takes far less, unless a webhook's timeout runs out.
const SLOW: Duration = Duration::from_secs(3);

/// `namespace` is one in which jobs run.
pub async fn examine(cluster: &Cluster, namespace: &str) -> anyhow::Result<Vec<Item>> {
    let (mut items, mut others) = (Vec::new(), Vec::new());
    for configuration in installed::configurations(cluster).await? {
        for webhook in configuration.webhooks.iter().filter(|it| it.rules.iter().flatten().any(matches_pod_creation)) {
            if !webhook.name.ends_with(".runner-gate.internal") {
                others.push(webhook.name.clone());
            }
            let Some(service) = webhook.client_config.service.as_ref().filter(|_| !fails_open(webhook)) else {
                continue;
            };
            if !installed::has_endpoints(cluster, &service.namespace, &service.name).await? {
                let (name, to) = (&webhook.name, format!("{}/{}", service.namespace, service.name));
                let owner = configuration.object.name_any();
                items.push(fail(
                    format!("{name} fails closed on pods, and its Service {to} has no ready endpoint"),
                    format!("Start its pods, or delete the webhook configuration {owner} if it is left over."),
                ));
            }
        }
    }
    if items.is_empty() && !others.is_empty() {
        items.extend(dry_run(cluster, namespace, &others).await?);
    }
    Ok(or_ok(items, "none keeps a pod from being created"))
}

/// A webhook can have endpoints and still never answer, which only a request shows.
async fn dry_run(cluster: &Cluster, namespace: &str, webhooks: &[String]) -> anyhow::Result<Option<Item>> {
    let pod = json!({"metadata": {"generateName": "runner-gate-doctor-"}, "spec": {"containers": [{"name": "probe", "image": "probe"}]}});
    let (pod, params, started) =
        (serde_json::from_value(pod)?, PostParams { dry_run: true, field_manager: None }, Instant::now());
    let refusal = match cluster.within::<Pod>(namespace).create(&params, &pod).await.map_err(ApiError::from) {
        Err(ApiError::MissingRight(_)) => {
            return Ok(Some(advice(
                "could not tell whether they answer",
                format!("Run doctor as a user who may create pods in {namespace}."),
            )));
        }
        Err(ApiError::Refused { message, .. }) => diagnose_text(Source::Error, &message),
        created => created.map(|_| None)?,
    };
    Ok(match refusal.filter(|found| found.cause.id.starts_with("webhook_")) {
        Some(found) => Some(fail(found.advice().says, found.advice().remedy())),
        None => (started.elapsed() > SLOW).then(|| {
            let (seconds, names) = (started.elapsed().as_secs(), some_of(webhooks));
            let message = format!("a dry run of a pod took {seconds} s, so one of these may not answer: {names}");
            advice(message, "Check their pods.")
        }),
    })
}

fn matches_pod_creation(rule: &RuleWithOperations) -> bool {
    let has = |list: &Option<Vec<String>>, wanted: &[&str]| {
        list.iter().flatten().any(|item| item == "*" || wanted.contains(&item.as_str()))
    };
    has(&rule.api_groups, &[""]) && has(&rule.operations, &["CREATE"]) && has(&rule.resources, &["pods", "*/*"])
}
