//! Finds GitLab Runner managers in a cluster. It reads their ConfigMaps, and never a Secret.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{ConfigMap, PodSpec, PodTemplateSpec};
use kube::api::{ListParams, ObjectMeta};

use super::config::{Executor, Manager, executors};
use crate::cluster::{ApiError, Cluster};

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
        managers.push(describe(cluster, metadata, pod).await);
    }
    Ok(managers)
}

fn is_manager(metadata: &ObjectMeta, pod: &PodSpec) -> bool {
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

async fn describe(cluster: &Cluster, metadata: ObjectMeta, pod: PodSpec) -> Manager {
    let mut manager = Manager {
        account: pod.service_account_name.clone().unwrap_or_else(|| "default".into()),
        name: metadata.name.unwrap_or_default(),
        namespace: metadata.namespace.unwrap_or_default(),
        executors: Vec::new(),
        guesses: Vec::new(),
    };
    for config_map in config_maps(&pod) {
        match cluster.within::<ConfigMap>(&manager.namespace).get(config_map).await.map_err(ApiError::from) {
            Ok(found) => {
                for (key, toml) in found.data.iter().flatten().filter(|(key, _)| key.ends_with(".toml")) {
                    match executors(toml) {
                        Ok(found) => manager.executors.extend(found),
                        Err(error) => {
                            manager.guesses.push(format!("{key} in ConfigMap {config_map} was left out: {error}"))
                        }
                    }
                }
            }
            Err(error) => manager.guesses.push(format!("ConfigMap {config_map} was left out: {error}")),
        }
    }
    if manager.executors.is_empty() {
        manager.guesses.push("no [runners.kubernetes] section was found in its ConfigMaps".to_owned());
        manager.executors.push(Executor::default());
    }
    // Older charts pass these two in the environment.
    let variables = pod.containers.iter().flat_map(|container| container.env.iter().flatten());
    let variable = |name: &str| variables.clone().find(|variable| variable.name == name)?.value.clone();
    for executor in &mut manager.executors {
        executor.fall_back_on(variable("KUBERNETES_NAMESPACE"), variable("KUBERNETES_SERVICE_ACCOUNT"));
    }
    manager
}

fn config_maps(pod: &PodSpec) -> BTreeSet<&str> {
    let volumes = pod.volumes.iter().flatten();
    let sources = volumes.clone().filter_map(|volume| volume.projected.as_ref()?.sources.as_ref()).flatten();
    let projected = sources.filter_map(|source| Some(&*source.config_map.as_ref()?.name));
    volumes.filter_map(|volume| Some(&*volume.config_map.as_ref()?.name)).chain(projected).collect()
}
