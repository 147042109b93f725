//! Finds GitLab Runner managers in a cluster. It reads their ConfigMaps, and never a Secret.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;

use super::workload::Workload;
use super::{ApiError, Cluster};
use crate::runner_config::{Executor, Manager, executors};

pub async fn find(cluster: &Cluster) -> anyhow::Result<Vec<Manager>> {
    let mut workloads = Vec::new();
    let mut keep = |workload: Workload| workloads.extend(is_manager(&workload).then_some(workload));
    cluster.each::<Deployment, _>(ListParams::default(), &mut keep).await?;
    cluster.each::<StatefulSet, _>(ListParams::default(), &mut keep).await?;
    let mut managers = Vec::new();
    for workload in workloads {
        managers.push(describe(cluster, workload).await);
    }
    Ok(managers)
}

fn is_manager(workload: &Workload) -> bool {
    let is_runner_image = |image: &str| {
        image
            .rsplit('/')
            .next()
            .and_then(|name| name.split([':', '@']).next())
            .is_some_and(|name| ["gitlab-runner", "gitlab-runner-ocp"].contains(&name))
    };
    let chart_version = workload.metadata.labels.get("chart").and_then(|chart| chart.strip_prefix("gitlab-runner-"));
    chart_version.is_some_and(|version| version.starts_with(|first: char| first.is_ascii_digit()))
        || workload.images().any(is_runner_image)
}

async fn describe(cluster: &Cluster, workload: Workload) -> Manager {
    let mut manager = Manager {
        account: workload.account().to_owned(),
        name: workload.metadata.name.clone(),
        namespace: workload.metadata.namespace.clone(),
        executors: Vec::new(),
        guesses: Vec::new(),
    };
    for config_map in workload.config_maps() {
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
    for executor in &mut manager.executors {
        executor
            .fall_back_on(workload.variable("KUBERNETES_NAMESPACE"), workload.variable("KUBERNETES_SERVICE_ACCOUNT"));
    }
    manager
}
