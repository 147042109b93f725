//! Reads GitLab Runner's `config.toml` and its chart's values.
//!
//! Both hold tokens and cache credentials. Only the fields named here are kept, and an error gives a
//! line number and never a line.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::policy::{Label, Taint, is_account_name, is_namespace};
use crate::text::yaml;

/// Stands in for a template expression. TOML takes it bare or in a string, and no Kubernetes name can hold it.
const UNKNOWN: &str = "+0";

#[derive(Debug)]
pub struct Manager {
    pub name: String,
    pub namespace: String,
    /// May be a pattern, where it was guessed.
    pub account: String,
    pub executors: Vec<Executor>,
    pub guesses: Vec<String>,
}

/// One `[runners.kubernetes]` section.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Executor {
    namespace: String,
    namespace_per_job: bool,
    pub namespace_overwrite_allowed: String,
    service_account: String,
    node_selector: BTreeMap<String, String>,
    node_tolerations: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("line {0} is not valid TOML, or has a value of the wrong type")]
    Toml(usize),
    #[error("in runners.config, {0}")]
    Embedded(Box<Self>),
    #[error("line {0} is not valid YAML")]
    Yaml(u64),
    #[error("it has no [runners.kubernetes] section, and is not the gitlab-runner chart's values")]
    NoRunner,
}

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    runners: Vec<Section>,
}

#[derive(Deserialize)]
struct Section {
    kubernetes: Option<Executor>,
}

pub fn executors(toml: &str) -> Result<Vec<Executor>, Unreadable> {
    let config: Config = toml::from_str(toml).map_err(|error| {
        let before = &toml.as_bytes()[..error.span().map_or(0, |span| span.start.min(toml.len()))];
        Unreadable::Toml(before.split(|byte| *byte == b'\n').count())
    })?;
    Ok(config.runners.into_iter().filter_map(|section| section.kubernetes).collect())
}

impl Manager {
    /// Takes either kind of file. Neither says where the manager runs, so `namespace` may.
    pub fn from_file(text: &str, namespace: Option<&str>) -> Result<Self, Unreadable> {
        // A values file holds TOML too, but as an indented block under a key.
        let first =
            text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
        let is_toml = first.starts_with('[') || first.split(':').next().is_some_and(|key| key.contains('='));
        let values = if is_toml { Value::Null } else { chart_values(text)? };
        let word = |pointer: &str| {
            values.pointer(pointer).and_then(Value::as_str).filter(|word| !word.is_empty()).map(str::to_owned)
        };

        let mut executors = if is_toml {
            executors(text)?
        } else {
            let config = without_templates(&word("/runners/config").unwrap_or_default());
            let found = executors(&config).map_err(|error| Unreadable::Embedded(Box::new(error)))?;
            if found.is_empty() { vec![Executor::default()] } else { found }
        };
        for executor in &mut executors {
            executor.fall_back_on(
                word("/runners/jobNamespace").or(word("/runners/namespace")),
                word("/runners/serviceAccountName"),
            );
        }
        let first = executors.first().ok_or(Unreadable::NoRunner)?;

        let mut guesses = Vec::new();
        let namespace = namespace.map(str::to_owned).unwrap_or_else(|| {
            let guess = if is_namespace(&first.namespace) { &first.namespace } else { "gitlab-runner" };
            guesses.push(format!("the manager runs in namespace {guess}; pass --namespace if it does not"));
            guess.to_owned()
        });
        let named =
            ["/serviceAccount/name", "/rbac/serviceAccountName", "/fullnameOverride"].into_iter().find_map(word);
        let account = named.filter(|name| is_account_name(name)).unwrap_or_else(|| {
            guesses.push(
                "the manager's account is named as the official chart names it; put its exact name here".to_owned(),
            );
            "*gitlab-runner*".to_owned()
        });
        Ok(Self { name: "ci".to_owned(), namespace, account, executors, guesses })
    }

    /// Where its jobs run, as patterns.
    pub fn job_namespaces(&self) -> Vec<&str> {
        let each = self.executors.iter().map(|executor| match &executor.namespace {
            _ if executor.namespace_per_job => "ci-job-*",
            namespace if is_namespace(namespace) => namespace,
            _ => &self.namespace,
        });
        let mut namespaces: Vec<&str> = each.collect();
        namespaces.sort_unstable();
        namespaces.dedup();
        namespaces
    }
}

fn chart_values(text: &str) -> Result<Value, Unreadable> {
    let documents =
        yaml::documents::<Value>(text).map_err(|error| Unreadable::Yaml(error.location().map_or(1, |at| at.line())))?;
    // The chart alone, as a subchart, or inside a Flux HelmRelease.
    let candidates = documents
        .iter()
        .flat_map(|document| ["", "/gitlab-runner", "/spec/values"].map(|at| document.pointer(at)))
        .flatten();
    let mut candidates =
        candidates.filter(|values| ["runners", "gitlabUrl"].iter().any(|key| values.get(key).is_some()));
    candidates.next().cloned().ok_or(Unreadable::NoRunner)
}

/// The chart renders `runners.config` as a template. Lines keep their numbers.
fn without_templates(config: &str) -> String {
    let lines = config.lines().map(|line| {
        let mut parts = line.split("{{");
        let start = parts.next().unwrap_or_default();
        let rest = parts.map(|part| part.split_once("}}").map_or("", |(_, after)| after));
        let line = [start].into_iter().chain(rest).collect::<Vec<_>>().join(UNKNOWN);
        if line.replace(UNKNOWN, "").trim().is_empty() { String::new() } else { line }
    });
    lines.collect::<Vec<_>>().join("\n")
}

impl Executor {
    pub fn fall_back_on(&mut self, namespace: Option<String>, account: Option<String>) {
        if !is_namespace(&self.namespace) {
            self.namespace = namespace.unwrap_or_default();
        }
        if self.service_account.is_empty() {
            self.service_account = account.unwrap_or_default();
        }
    }

    pub fn names_its_namespace(&self) -> bool {
        self.namespace_per_job || is_namespace(&self.namespace)
    }

    pub fn account(&self) -> Option<&str> {
        Some(self.service_account.as_str()).filter(|name| is_account_name(name) && *name != "default")
    }

    pub fn selectors(&self) -> impl Iterator<Item = Label> {
        self.node_selector.iter().filter_map(|(key, value)| Label::new(key, value).ok())
    }

    /// Whether a toleration is for this taint's key, and covers it.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.node_tolerations.iter().any(|(pair, effect)| {
            let covers = pair
                .split_once('=')
                .map_or(*pair == taint.key, |(key, value)| key == taint.key && value == taint.value);
            covers && (effect.is_empty() || effect.eq_ignore_ascii_case(taint.effect.as_ref()))
        })
    }

    /// The taints that its tolerations spell out. One with no effect is taken to be for NoSchedule.
    pub fn spelled_taints(&self) -> impl Iterator<Item = Taint> {
        self.node_tolerations.iter().filter_map(|(pair, effect)| {
            Taint::parse(&format!("{pair}:{}", if effect.is_empty() { "NoSchedule" } else { effect })).ok()
        })
    }
}
