//! A policy, from its own file or from whatever deploys it.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::read::read;
use super::release::{Document, Release, releases};
use crate::cluster::{DEFAULT_NAME, today};
use crate::engine::policy::{self, Policy};
use crate::engine::text::{self, yaml};

const KEYS: [&str; 7] = ["mode", "version", "pools", "exempt", "exceptions", "backstop", "injectNatively"];

/// Reads a file that holds the policy and nothing else.
pub fn read_policy(path: &Path, own_namespace: &str) -> anyhow::Result<Policy> {
    Ok(policy::parse(&read(path, policy::MAX_BYTES)?, &path.display().to_string(), own_namespace)?.on_day(today()))
}

/// Reads a policy from its own file, or from whatever deploys it.
pub fn load_policy(path: &Path, own_namespace: &str) -> anyhow::Result<Policy> {
    let bytes = read(path, policy::MAX_BYTES)?;
    let text = text::decode(&bytes).unwrap_or_default();
    let values = match yaml::documents::<Value>(&text) {
        Err(error) if text.lines().any(|line| line.trim() == "policy:") => {
            bail!("{}: {}", path.display(), yaml::cause(&error))
        }
        values => values.unwrap_or_default(),
    };
    let documents: Vec<Document> = values.into_iter().map(|value| Document { path: path.into(), value }).collect();
    let held = documents.iter().map(|document| held_in(document, &documents)).collect::<anyhow::Result<Vec<_>>>();
    let mut held = held.with_context(|| path.display().to_string())?.into_iter().flatten();
    // Where nothing holds a policy, the policy's own reader says what is wrong with the file.
    let Some(text) = held.next() else { return read_policy(path, own_namespace) };
    ensure!(held.next().is_none(), "{} holds several policies", path.display());
    Ok(policy::parse(text.as_bytes(), &format!("the policy in {}", path.display()), own_namespace)?.on_day(today()))
}

fn held_in(document: &Document, others: &[Document]) -> anyhow::Result<Vec<String>> {
    if let Some(text) = document.value["data"]["policy.yaml"].as_str() {
        return Ok(vec![text.to_owned()]);
    }
    let with_subcharts = |release: Release| release.subcharts().chain([release.clone()]).collect::<Vec<_>>();
    let mut policies = Vec::new();
    for release in releases(document, others).into_iter().flat_map(with_subcharts) {
        let own = release.values.get("policy").filter(|own| KEYS.iter().any(|key| own.get(key).is_some()));
        let is_values = own.is_some()
            || release.chart == DEFAULT_NAME
            || release.values["image"]["repository"].as_str().is_some_and(|name| name.ends_with(DEFAULT_NAME));
        if let Some(key) = KEYS.iter().find(|key| is_values && release.values.get(key).is_some()) {
            bail!("{key} is outside policy:, where it has no effect; move it under policy:");
        }
        if let Some(own) = own {
            // As in the chart, the default pool is only a guess, and so is audited.
            let mut policy: Value = serde_saphyr::from_str(policy::DEFAULT)?;
            if own["pools"].is_null() {
                policy["mode"] = "audit".into();
            }
            json_patch::merge(&mut policy, own);
            policies.push(serde_saphyr::to_string(&policy)?);
        }
    }
    Ok(policies)
}
