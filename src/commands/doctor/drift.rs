//! How a policy file differs from what is installed.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::item::{Item, advice, ok};
use crate::cluster::{Cluster, installed};
use crate::commands::shared::diff::diff;
use crate::engine::policy::Policy;
use crate::engine::text::{OneLine, yaml};

const MAX_LINES: usize = 40;

/// `text` is that of `policy`.
pub async fn examine(cluster: &Cluster, policy: &Policy, text: &str) -> anyhow::Result<Vec<Item>> {
    let mut running = json!({"policy": parsed(&installed::policy_text(cluster).await?)});
    let mut wanted = json!({"policy": parsed(text)});
    if let Some(excluded) = &policy.exempt.excluded {
        let always = ["kube-system", &cluster.installation.namespace];
        let listed = |names: &[String]| {
            let names: BTreeSet<&String> = names.iter().filter(|name| !always.contains(&name.as_str())).collect();
            json!({"excludeNamespaces": names})
        };
        running["webhook"] = listed(&installed::uncalled_namespaces(cluster).await);
        wanted["webhook"] = listed(excluded);
    }
    let changes = diff(&running, &wanted)?;
    if changes.is_empty() {
        return Ok(vec![ok("its policy is the one that is installed")]);
    }
    let mut lines: Vec<String> = changes.lines().map(|line| format!("\n          {}", OneLine(line))).collect();
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES).len();
        lines.push(format!("\n          and {more} more lines"));
    }
    let message =
        format!("it differs from what is installed (-), and the checks below go by it (+):{}", lines.concat());
    Ok(vec![advice(message, "`runner-gate report --policy FILE` shows what applying it would do.")])
}

/// A broken installed policy differs from any.
fn parsed(text: &str) -> Value {
    yaml::documents(text).ok().and_then(|mut documents| documents.pop()).unwrap_or_default()
}
