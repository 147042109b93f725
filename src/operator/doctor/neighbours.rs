//! Checks for other webhooks that can stop every pod, which is easily blamed on ours.

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;

use super::item::{Item, fail, or_ok};
use crate::cluster::{Cluster, installed};

pub async fn fail_closed(cluster: &Cluster) -> anyhow::Result<Vec<Item>> {
    let mut items = Vec::new();
    for configuration in installed::configurations(cluster).await? {
        for webhook in configuration.webhooks() {
            let is_a_risk = !webhook.fails_open && webhook.rules.iter().any(matches_pod_creation);
            let Some(service) = webhook.client.service.as_ref().filter(|_| is_a_risk) else { continue };
            if !installed::has_endpoints(cluster, &service.namespace, &service.name).await? {
                items.push(fail(
                    format!(
                        "{} fails closed on pods, and its Service {}/{} has no ready endpoint",
                        webhook.name, service.namespace, service.name
                    ),
                    format!(
                        "Start its pods, or delete the webhook configuration {} if it is left over.",
                        configuration.name()
                    ),
                ));
            }
        }
    }
    Ok(or_ok(items, "none fails closed on pods without endpoints"))
}

fn matches_pod_creation(rule: &RuleWithOperations) -> bool {
    let has = |list: &Option<Vec<String>>, wanted: &[&str]| {
        list.iter().flatten().any(|item| item == "*" || wanted.contains(&item.as_str()))
    };
    has(&rule.api_groups, &[""]) && has(&rule.operations, &["CREATE"]) && has(&rule.resources, &["pods", "*/*"])
}
