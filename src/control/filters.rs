//! Keeps each webhook's `matchConditions` entry in step with the policy.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::claim::{Claim, checksum};
use super::follower::Follower;
use crate::cluster::Cluster;
use crate::cluster::registration::{Configuration, Registration, Webhook};
use crate::native::filter;
use crate::rules::Rules;
use crate::server::State;

const ENTRY: &str = "runner-gate";
const MANAGER: &str = "runner-gate-filter";
const HEADER: &str = "// Derived from the policy by runner-gate, checksum ";

pub async fn maintain(cluster: Cluster, state: Arc<State>, changes: watch::Receiver<()>) {
    let mut follower = Follower::new(&state, "filters", changes);
    let mut claims = HashMap::new();
    loop {
        let rules = follower.rules();
        follower.attempt(publish(&cluster, &rules, &mut claims)).await;
        state.set_registered();
        follower.wait_for_news().await;
    }
}

/// Whether the webhook's filter is the one that this policy gives.
pub fn is_current(webhook: &Webhook<'_>, rules: &Rules) -> bool {
    filter::for_webhook(webhook.name, rules).is_none_or(|wanted| found(webhook) == Some(&checksum(&wanted)))
}

async fn publish(cluster: &Cluster, rules: &Rules, claims: &mut HashMap<String, Claim>) -> anyhow::Result<()> {
    let mut result = Ok(());
    for mut configuration in Registration::read(cluster).await?.0 {
        // One refused configuration must not leave the other with an old filter.
        result = result.and(publish_to(&mut configuration, cluster, rules, claims).await);
    }
    result
}

async fn publish_to(
    configuration: &mut Configuration,
    cluster: &Cluster,
    rules: &Rules,
    claims: &mut HashMap<String, Claim>,
) -> anyhow::Result<()> {
    let (mut wanted, mut is_due) = (Vec::new(), false);
    for webhook in configuration.webhooks() {
        let Some(expression) = filter::for_webhook(webhook.name, rules) else { continue };
        let claim = claims.entry(webhook.name.to_owned()).or_default();
        is_due |= claim.should_write(&checksum(&expression), found(&webhook), Instant::now());
        wanted.push((webhook.name.to_owned(), expression));
    }
    if !is_due {
        return Ok(());
    }
    let entries = wanted.iter().map(|(name, expression)| entry(name, expression)).collect();
    match configuration.own(cluster, MANAGER, entries).await {
        // The last policy's filter could hide this one's pods. No filter only costs time.
        Err(error) if error.is_unacceptable() => {
            let entries = wanted.iter().map(|(name, _)| entry(name, filter::EVERYTHING)).collect();
            configuration.own(cluster, MANAGER, entries).await?;
            tracing::error!(%error, "the policy is too large for a filter, so every pod now calls the webhook");
        }
        written => written.context("cannot publish the webhooks' filters")?,
    }
    for (name, expression) in &wanted {
        claims.entry(name.clone()).or_default().wrote(&checksum(expression));
    }
    Ok(())
}

fn entry(webhook: &str, expression: &str) -> Value {
    let signed = format!("{HEADER}{}\n{expression}", checksum(expression));
    json!({"name": webhook, "matchConditions": [{"name": ENTRY, "expression": signed}]})
}

/// The checksum of the filter in place, if a replica wrote it.
fn found<'c>(webhook: &Webhook<'c>) -> Option<&'c str> {
    let entry = webhook.conditions.iter().find(|condition| condition.name == ENTRY)?;
    let (claimed, expression) = entry.expression.strip_prefix(HEADER)?.split_once('\n')?;
    (claimed == checksum(expression)).then_some(claimed)
}
