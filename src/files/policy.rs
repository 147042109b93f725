//! A policy, from its own file or from whatever deploys it.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;

use super::read::read;
use super::release::{Document, Release, releases};
use crate::cluster::{DEFAULT_NAME, today};
use crate::engine::policy::{self, Policy};
use crate::engine::text::json::{items, text};
use crate::engine::text::{self, yaml};

const KEYS: [&str; 7] = ["mode", "version", "pools", "exempt", "exceptions", "backstop", "injectNatively"];

/// A policy that something else holds.
struct Held {
    text: String,
    /// The chart's `webhook.excludeNamespaces`.
    excluded: Option<Vec<String>>,
}

/// Reads a file that holds the policy and nothing else.
pub fn read_policy(path: &Path, own_namespace: &str) -> anyhow::Result<Policy> {
    Ok(policy::parse(&read(path, policy::MAX_BYTES)?, &path.display().to_string(), own_namespace)?.on_day(today()))
}

/// Reads a policy from its own file, or from whatever deploys it.
pub fn load_policy(path: &Path, own_namespace: &str) -> anyhow::Result<Policy> {
    Ok(load_with_text(path, own_namespace)?.0)
}

/// Also returns the policy as its ConfigMap would hold it.
pub fn load_with_text(path: &Path, own_namespace: &str) -> anyhow::Result<(Policy, String)> {
    let source = path.display().to_string();
    let bytes = read(path, policy::MAX_BYTES)?;
    let text = text::decode(&bytes).unwrap_or_default();
    let text = yaml::with_plain_spaces(&text);
    let values = match yaml::documents::<Value>(&text) {
        Err(error) if text.lines().any(|line| line.trim() == "policy:") => bail!("{source}: {}", yaml::cause(&error)),
        values => values.unwrap_or_default(),
    };
    let documents: Vec<Document> = values.into_iter().map(|value| Document { path: path.into(), value }).collect();
    let mut all = Vec::new();
    for document in &documents {
        all.extend(held_in(document, &documents).with_context(|| source.clone())?);
    }
    // Where nothing holds a policy, the policy's own reader says what is wrong with the file.
    let Some(held) = all.pop() else {
        return Ok((policy::parse(&bytes, &source, own_namespace)?.on_day(today()), text.to_string()));
    };
    ensure!(all.is_empty(), "{source} holds several policies");
    match policy::check(held.text.as_bytes(), own_namespace) {
        Ok(policy) => Ok((held.excluded.into_iter().fold(policy, Policy::excluding).on_day(today()), held.text)),
        Err(problem) => Err(match line_in_file(&text, &problem) {
            Some(problem) => problem.in_file(&source),
            None => anyhow!("the policy that {source} deploys: {:#}", problem.cause),
        }),
    }
}

fn held_in(document: &Document, others: &[Document]) -> anyhow::Result<Vec<Held>> {
    if let Some(text) = document.value["data"]["policy.yaml"].as_str() {
        return Ok(vec![Held { text: text.to_owned(), excluded: None }]);
    }
    let with_subcharts = |release: Release| release.subcharts().chain([release.clone()]).collect::<Vec<_>>();
    let mut policies = Vec::new();
    for release in releases(document, others).into_iter().flat_map(with_subcharts) {
        let values = &release.values;
        let own = values.get("policy").filter(|own| KEYS.iter().any(|key| own.get(key).is_some()));
        let is_values = own.is_some()
            || release.chart == DEFAULT_NAME
            || text(&values["image"]["repository"]).ends_with(DEFAULT_NAME);
        if let Some(key) = KEYS.iter().find(|key| is_values && values.get(key).is_some()) {
            bail!("{key} is outside policy:, where it has no effect; move it under policy:");
        }
        if let Some(own) = own {
            let excluded = items(&values["webhook"]["excludeNamespaces"]).map(|name| text(name).to_owned()).collect();
            policies
                .push(Held { text: serde_saphyr::to_string(&with_charts_defaults(own)?)?, excluded: Some(excluded) });
        }
    }
    Ok(policies)
}

/// As in the chart, the default pool is only a guess, and so is audited.
fn with_charts_defaults(own: &Value) -> anyhow::Result<Value> {
    let mut policy: Value = serde_saphyr::from_str(policy::DEFAULT)?;
    if own["pools"].is_null() {
        policy["mode"] = "audit".into();
    }
    json_patch::merge(&mut policy, own);
    Ok(policy)
}

/// Meets the same problem again in the file's own lines. `None` where the policy came from elsewhere.
fn line_in_file(file: &str, problem: &policy::Problem) -> Option<policy::Problem> {
    let without_figures = |problem: &policy::Problem| format!("{:#}", problem.cause).replace(char::is_numeric, "");
    let starts = file
        .lines()
        .enumerate()
        .filter(|(_, line)| ["policy:", "policy.yaml:"].iter().any(|key| line.trim_start().starts_with(key)));
    let mut found = starts.filter_map(|(start, _)| policy::check(block_at(file, start).as_bytes(), DEFAULT_NAME).err());
    found.find(|again| without_figures(again) == without_figures(problem))
}

/// The value of the key on line `start`, with every other line blank, and what the chart would add at the end.
fn block_at(file: &str, start: usize) -> String {
    let indent_of = |line: &str| line.len() - line.trim_start().len();
    let is_content = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let mut lines = file.lines().skip(start);
    let head = lines.next().unwrap_or_default();
    let body: Vec<&str> = lines.take_while(|line| !is_content(line) || indent_of(line) > indent_of(head)).collect();
    let indent = body.iter().find(|line| is_content(line)).map_or(0, |line| indent_of(line));

    let mut block = "\n".repeat(start + 1);
    for line in body {
        block += if is_content(line) { line.get(indent..).unwrap_or_default() } else { "" };
        block += "\n";
    }
    for default in ["version: 1", "pools: [{name: ci, runners: [{namespace: a, serviceAccount: a}]}]"] {
        let key = default.split_inclusive(':').next().unwrap_or_default();
        if !block.lines().any(|line| line.starts_with(key)) {
            block = format!("{block}{default}\n");
        }
    }
    block
}
