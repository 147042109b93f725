//! Managers as Deployments and StatefulSets. It reads their ConfigMaps, and never a Secret.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{ConfigMap, PodSpec, PodTemplateSpec};
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};
use serde_json::Value;

use super::config;
use super::executor::Executor;
use super::manager::Manager;
use crate::cluster::{ApiError, Cluster};
use crate::policy::{is_account_name, is_namespace};

pub async fn find(cluster: &Cluster) -> anyhow::Result<Vec<Manager>> {
    let mut workloads = Vec::new();
    let mut keep = |metadata: ObjectMeta, template: Option<PodTemplateSpec>| {
        let pod = template.and_then(|template| template.spec).filter(|pod| is_manager(&metadata, pod));
        workloads.extend(pod.map(|pod| (metadata, pod)));
    };
    let all = ListParams::default;
    cluster
        .each::<Deployment, _>(all(), |each: Deployment| keep(each.metadata, each.spec.map(|spec| spec.template)))
        .await?;
    cluster
        .each::<StatefulSet, _>(all(), |each: StatefulSet| keep(each.metadata, each.spec.map(|spec| spec.template)))
        .await?;
    let mut managers = Vec::new();
    for (metadata, pod) in workloads {
        let mut mounted = Vec::new();
        for name in config_maps(&pod) {
            let found = cluster.within::<ConfigMap>(metadata.namespace.as_deref().unwrap_or_default()).get(name).await;
            mounted.push(found.map_err(|error| format!("ConfigMap {name} was left out: {}", ApiError::from(error))));
        }
        managers.push(describe(&metadata, &pod, mounted, None));
    }
    Ok(managers)
}

pub(super) fn is_manager(metadata: &ObjectMeta, pod: &PodSpec) -> bool {
    let is_runner_image = |image: &str| {
        image
            .rsplit('/')
            .next()
            .and_then(|name| name.split([':', '@']).next())
            .is_some_and(|name| ["gitlab-runner", "gitlab-runner-ocp"].contains(&name))
    };
    let chart_version = metadata.labels.as_ref().and_then(|labels| labels.get("chart")?.strip_prefix("gitlab-runner-"));
    chart_version.is_some_and(|version| version.starts_with(|first: char| first.is_ascii_digit()))
        || pod.containers.iter().filter_map(|container| container.image.as_deref()).any(is_runner_image)
}

/// `mounted` holds each of its ConfigMaps, or why that could not be read.
pub(super) fn describe(
    metadata: &ObjectMeta,
    pod: &PodSpec,
    mounted: Vec<Result<ConfigMap, String>>,
    namespace: Option<&str>,
) -> Manager {
    let own_namespace = metadata.namespace.as_deref().filter(|name| is_namespace(name));
    let mut manager = Manager::new(metadata.name.as_deref().unwrap_or_default(), own_namespace.or(namespace), None);
    match pod.service_account_name.as_ref().or(pod.service_account.as_ref()) {
        Some(account) if is_account_name(account) => manager.account.clone_from(account),
        Some(_) => manager.guess_account("*gitlab-runner*", "since its name is a placeholder"),
        None => {}
    }
    let variables = pod.containers.iter().flat_map(|container| container.env.iter().flatten());
    let variable = |name: &str| variables.clone().find(|variable| variable.name == name)?.value.clone();
    let (job_namespace, account) = (variable("KUBERNETES_NAMESPACE"), variable("KUBERNETES_SERVICE_ACCOUNT"));
    let (job_namespace, account) =
        (job_namespace.filter(|name| is_namespace(name)), account.filter(|name| is_account_name(name)));
    for config_map in mounted {
        match config_map {
            Ok(config_map) => read_config_map(&config_map, &mut manager),
            Err(why) => manager.guesses.push(why),
        }
    }
    if manager.executors.is_empty() {
        manager.guesses.push("no [runners.kubernetes] section was found in its ConfigMaps".to_owned());
        manager.executors.push(Executor::default());
    }
    // The runner registers with these, and they win over its template.
    for executor in &mut manager.executors {
        executor.namespace = job_namespace.clone().or(executor.namespace.take());
        executor.account = account.clone().or(executor.account.take());
        if executor.namespace.is_none() && manager.guesses.is_empty() {
            executor.namespace = Some("default".into());
        }
    }
    manager
}

pub(super) fn read_config_map(config_map: &ConfigMap, manager: &mut Manager) {
    let script = config_map.data.as_ref().and_then(|data| data.get("register-the-runner"));
    for (key, toml) in config_map.data.iter().flatten().filter(|(key, _)| key.ends_with(".toml")) {
        match config::read(toml, &Value::Null) {
            Ok(mut config) => {
                if key == "config.template.toml" {
                    let name = script.and_then(|script| name_flag(script));
                    config.executors.iter_mut().for_each(|executor| executor.register(name.as_deref(), &manager.name));
                }
                manager.executors.extend(config.executors);
                manager.guesses.extend(config.guesses);
            }
            Err(error) => {
                manager.guesses.push(format!("{key} in ConfigMap {} was left out: {error}", config_map.name_any()))
            }
        }
    }
}

/// The chart writes `runners.name` into its script, as a quoted `--name`.
fn name_flag(script: &str) -> Option<String> {
    serde_json::Deserializer::from_str(script.split_once("--name=")?.1).into_iter().next()?.ok()
}

pub(super) fn config_maps(pod: &PodSpec) -> BTreeSet<&str> {
    let volumes = pod.volumes.iter().flatten();
    let sources = volumes.clone().filter_map(|volume| volume.projected.as_ref()?.sources.as_ref()).flatten();
    let projected = sources.filter_map(|source| Some(&*source.config_map.as_ref()?.name));
    volumes.filter_map(|volume| Some(&*volume.config_map.as_ref()?.name)).chain(projected).collect()
}
