//! Each webhook's `matchConditions` entry: one line for each policy that a live replica serves.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::retry::WriteBackoff;
use crate::cluster::registration::{Configuration, Registration, Webhook};
use crate::cluster::{ApiError, Cluster};
use crate::engine::native::filter::{self, EVERYTHING, MAX_BYTES};
use crate::engine::rules::Rules;
use crate::engine::text::checksum;

const ENTRY: &str = "runner-gate";
const MANAGER: &str = "runner-gate-filter";
const HEADER: &str = "// Derived from the policy by runner-gate, checksum ";
const OR: &str = "\n|| ";
const BY: &str = " // policy ";

pub struct Filters {
    by_webhook: BTreeMap<&'static str, String>,
    pub(super) checksum: String,
}

impl Filters {
    pub fn new(rules: &Rules) -> Self {
        let by_webhook = filter::by_webhook(rules);
        Self { checksum: checksum(&json!(by_webhook).to_string()), by_webhook }
    }

    pub fn are_in(&self, webhook: &Webhook) -> bool {
        self.own_line(webhook).is_none_or(|own| lines(webhook).get(&*self.checksum) == Some(&own))
    }

    /// `live` holds the checksums of the live replicas' filters, if they are known. Returns the API server's refusal.
    pub(super) async fn publish(
        &self,
        cluster: &Cluster,
        registration: Registration,
        live: Option<BTreeSet<String>>,
        backoff: &mut WriteBackoff,
    ) -> anyhow::Result<Option<ApiError>> {
        let (mut configurations, mut refusal) = (registration.0, None);
        if backoff.is_over() {
            let mut written = Ok(());
            for configuration in &mut configurations {
                written = written.and(self.write(cluster, configuration, live.as_ref(), None).await);
            }
            refusal = backoff.record(written)?;
        }
        // The last policy's filter could hide this one's pods. No filter only costs time.
        for configuration in configurations.iter_mut().filter(|_| backoff.has_failed()) {
            if !configuration.webhooks.iter().all(|webhook| self.are_in(webhook)) {
                self.write(cluster, configuration, live.as_ref(), Some(EVERYTHING)).await?;
            }
        }
        Ok(refusal)
    }

    async fn write(
        &self,
        cluster: &Cluster,
        configuration: &mut Configuration,
        live: Option<&BTreeSet<String>>,
        instead: Option<&str>,
    ) -> Result<(), ApiError> {
        let (mut entries, mut is_due) = (Vec::new(), false);
        for webhook in &configuration.webhooks {
            let Some(own) = self.own_line(webhook) else { continue };
            let found = lines(webhook);
            let mut wanted = found.clone();
            wanted.retain(|policy, _| *policy != self.checksum && live.is_none_or(|live| live.contains(*policy)));
            let fits = wanted.values().map(|line| line.len()).sum::<usize>() + own.len() <= 2 * MAX_BYTES;
            wanted.insert(&self.checksum, instead.unwrap_or(if fits { own } else { EVERYTHING }));
            is_due |= wanted != found;
            entries.push(entry(&webhook.name, &wanted));
        }
        if is_due { configuration.own(cluster, MANAGER, entries).await } else { Ok(()) }
    }

    fn own_line(&self, webhook: &Webhook) -> Option<&str> {
        self.by_webhook.get(webhook.name.split('.').next()?).map(String::as_str)
    }
}

fn entry(webhook: &str, lines: &BTreeMap<&str, &str>) -> Value {
    let expression = lines.iter().map(|(policy, line)| format!("{line}{BY}{policy}")).collect::<Vec<_>>().join(OR);
    let signed = format!("{HEADER}{}\n{expression}", checksum(&expression));
    json!({"name": webhook, "matchConditions": [{"name": ENTRY, "expression": signed}]})
}

/// The lines in place, by policy. An entry that was edited by hand has none.
fn lines(webhook: &Webhook) -> BTreeMap<&str, &str> {
    let entry = webhook.match_conditions.iter().flatten().find(|condition| condition.name == ENTRY);
    let signed = entry.and_then(|entry| entry.expression.strip_prefix(HEADER)?.split_once('\n'));
    let lines = signed
        .filter(|(claimed, expression)| *claimed == checksum(expression))
        .into_iter()
        .flat_map(|(_, all)| all.split(OR));
    lines.filter_map(|line| line.rsplit_once(BY)).map(|(line, policy)| (policy, line)).collect()
}
