//! Managers as Deployments and StatefulSets. It reads their ConfigMaps, and never a Secret.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::config;
use super::environment::{self, Environment};
use super::executor::Executor;
use super::manager::{CONFIG_CHECKSUM, Manager, USUAL_ACCOUNT, Workload};
use crate::cluster::{ApiError, Cluster};
use crate::engine::policy::is_account_name;
use crate::engine::text::json::{items, strings, text};

/// The `data` of each ConfigMap by its name, or else the rest of a sentence that starts with it.
pub(super) type ConfigMaps<'n> = BTreeMap<&'n str, Result<Value, String>>;

pub async fn find(cluster: &Cluster) -> anyhow::Result<Vec<Manager>> {
    let mut workloads = Vec::new();
    let mut keep = |workload: Value| workloads.extend(Some(workload).filter(is_manager));
    cluster.each::<Deployment, _>(&mut keep).await?;
    cluster.each::<StatefulSet, _>(&mut keep).await?;
    let mut managers = Vec::new();
    for workload in &mut workloads {
        // In a cluster, a missing account is no gap in what was read.
        let account = &mut workload["spec"]["template"]["spec"]["serviceAccountName"];
        *account = json!(account.as_str().unwrap_or("default"));
        let mut found = ConfigMaps::new();
        for name in config_map_names(workload) {
            let config_map = cluster.within::<ConfigMap>(text(&workload["metadata"]["namespace"])).get(name).await;
            let why_not = |error| format!("could not be read ({}). Check that, and your rights", ApiError::from(error));
            found.insert(name, config_map.map(|it| json!(it.data)).map_err(why_not));
        }
        managers.push(Manager { workload: Some(state_of(workload)), ..describe(workload, &found, None) });
    }
    Ok(managers)
}

fn state_of(workload: &Value) -> Workload {
    let spec = &workload["spec"];
    Workload {
        desired: spec["replicas"].as_u64().unwrap_or(1),
        ready: workload["status"]["readyReplicas"].as_u64().unwrap_or(0),
        selector: strings(&spec["selector"]["matchLabels"]).collect(),
        config_checksum: spec["template"]["metadata"]["annotations"][CONFIG_CHECKSUM].as_str().map(str::to_owned),
    }
}

pub(super) fn is_runner_image(image: &str) -> bool {
    let name = image.rsplit('/').next().and_then(|name| name.split([':', '@']).next());
    matches!(name, Some("gitlab-runner" | "gitlab-runner-ocp"))
}

fn pod_of(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

pub(super) fn is_manager(workload: &Value) -> bool {
    let is_runner = |container: &Value| is_runner_image(text(&container["image"]));
    let chart_version = text(&workload["metadata"]["labels"]["chart"]).strip_prefix("gitlab-runner-");
    chart_version.is_some_and(|version| version.starts_with(|first: char| first.is_ascii_digit()))
        || items(&pod_of(workload)["containers"]).any(is_runner)
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> + Clone {
    items(&pod["initContainers"]).chain(items(&pod["containers"]))
}

/// The ConfigMaps that a workload mounts, or takes all its variables from.
pub(super) fn config_map_names(workload: &Value) -> BTreeSet<&str> {
    let volumes = items(&pod_of(workload)["volumes"]);
    let projected = volumes.clone().flat_map(|volume| items(&volume["projected"]["sources"]));
    let mounted = volumes.chain(projected).map(|source| &source["configMap"]["name"]);
    let variables = containers(pod_of(workload)).flat_map(|container| items(&container["envFrom"]));
    mounted.chain(variables.map(|source| &source["configMapRef"]["name"])).filter_map(Value::as_str).collect()
}

pub(super) fn describe(workload: &Value, config_maps: &ConfigMaps<'_>, namespace: Option<&str>) -> Manager {
    let (mut manager, pod) = (Manager::of_object(workload, namespace), pod_of(workload));
    match pod["serviceAccountName"].as_str().or(pod["serviceAccount"].as_str()) {
        Some(account) if is_account_name(account) => manager.account = account.into(),
        Some(account) if !account.is_empty() => manager.guess_account(USUAL_ACCOUNT, "since its name is a placeholder"),
        _ => manager.guess_account_instead_of_default(USUAL_ACCOUNT),
    }
    let mut environment = environment_of(pod, config_maps, &mut manager);
    // `gitlab-runner run` reads config.toml alone. Only `register` reads the variables.
    let scripts = json!([pod, config_maps.values().flatten().collect::<Vec<_>>()]).to_string();
    let registers = ["register", "config.template.toml", "run-single"].iter().any(|sign| scripts.contains(sign));
    let only_variables = config::read("", &Value::Null, &environment).unwrap_or_default();
    environment.retain(|_, _| registers);
    read_config_maps(config_maps, &environment, &mut manager);
    if manager.executors.is_empty() {
        manager.add(only_variables);
    }
    if manager.executors.is_empty() {
        manager.not_read(
            "Its config.toml is in none of its ConfigMaps. Give that file to `init --from` or `check`.".into(),
        );
        manager.executors.push(Executor::default());
    }
    manager.runs_on(pod);
    if !manager.is_partly_read {
        manager.executors.iter_mut().for_each(Executor::settle_namespace);
    }
    manager
}

fn environment_of(pod: &Value, config_maps: &ConfigMaps<'_>, manager: &mut Manager) -> Environment {
    let mut environment = Environment::new();
    for container in containers(pod) {
        for source in items(&container["envFrom"]) {
            if let Some(Ok(data)) = config_maps.get(text(&source["configMapRef"]["name"])) {
                let prefix = text(&source["prefix"]);
                environment.extend(environment::entries(data).map(|(name, value)| (format!("{prefix}{name}"), value)));
            } else if let Some(secret) = source["secretRef"]["name"].as_str() {
                manager.guesses.push(format!(
                    "Assumed that Secret {secret}, which is never read, sets no KUBERNETES_* variable. Check that."
                ));
            }
        }
        environment.extend(environment::variables(&container["env"], &manager.namespace));
    }
    environment
}

pub(super) fn read_config_maps(config_maps: &ConfigMaps<'_>, environment: &Environment, manager: &mut Manager) {
    for (name, data) in config_maps {
        let data = match data {
            Ok(data) => data,
            Err(why) => {
                manager.not_read(format!("ConfigMap {name} {why}."));
                continue;
            }
        };
        let is_toml = |(key, value): &(&String, &Value)| key.contains("toml") && text(value).contains("[runners");
        for (key, toml) in data.as_object().into_iter().flatten().filter(is_toml) {
            match config::read(text(toml), &Value::Null, environment) {
                Ok(mut config) => {
                    let registered = name_flag(text(&data["register-the-runner"]));
                    for executor in config.executors.iter_mut().filter(|_| key == "config.template.toml") {
                        executor.register(registered.as_deref(), &manager.name);
                    }
                    manager.add(config);
                }
                Err(error) => manager.not_read(format!("In {key} of ConfigMap {name}, {error}. Mend it.")),
            }
        }
    }
}

/// The chart writes `runners.name` into its script, as a quoted `--name`.
fn name_flag(script: &str) -> Option<String> {
    serde_json::Deserializer::from_str(script.split_once("--name=")?.1).into_iter().next()?.ok()
}
