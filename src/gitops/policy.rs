//! A policy, from its own file or from whatever deploys it.

use std::path::Path;

use anyhow::{bail, ensure};
use serde_json::Value;

use super::release::{Document, Release, releases};
use crate::cluster::today;
use crate::control::reload;
use crate::policy::{self, Policy};
use crate::text::{self, yaml};

pub fn load_policy(path: &Path, own_namespace: &str) -> anyhow::Result<Policy> {
    let bytes = reload::read(path, policy::MAX_BYTES)?;
    let text = text::decode(&bytes).unwrap_or_default();
    let values = match yaml::documents::<Value>(&text) {
        Err(error) if text.lines().any(|line| line.trim() == "policy:") => {
            bail!("{}: {}", path.display(), yaml::cause(&error))
        }
        values => values.unwrap_or_default(),
    };
    let documents: Vec<Document> = values.into_iter().map(|value| Document { path: path.into(), value }).collect();
    let mut held = documents.iter().flat_map(|document| held_in(document, &documents));
    // Where nothing holds a policy, the policy's own reader says what is wrong with the file.
    let Some(text) = held.next() else { return reload::load_policy(path, own_namespace) };
    ensure!(held.next().is_none(), "{} holds several policies", path.display());
    Ok(policy::parse(text.as_bytes(), &format!("the policy in {}", path.display()), own_namespace)?.on_day(today()))
}

fn held_in(document: &Document, others: &[Document]) -> Vec<String> {
    if let Some(text) = document.value["data"]["policy.yaml"].as_str() {
        return vec![text.to_owned()];
    }
    let with_subcharts = |release: Release| release.subcharts().chain([release.clone()]).collect::<Vec<_>>();
    let policies = releases(document, others).into_iter().flat_map(with_subcharts).filter_map(|release| {
        let own = release.values.get("policy").filter(|own| {
            ["version", "mode", "pools", "exempt", "exceptions", "backstop", "injectNatively"]
                .iter()
                .any(|key| own.get(key).is_some())
        })?;
        // Helm lays the values over the chart's.
        let mut policy = yaml::documents::<Value>(policy::DEFAULT).ok()?.pop()?;
        json_patch::merge(&mut policy, own);
        serde_saphyr::to_string(&policy).ok()
    });
    policies.collect()
}
