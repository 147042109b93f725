//! The GitLab Operator's `Runner`, as a file. In a cluster, the Deployment that is made from it is read instead.

use serde_json::Value;

use super::config;
use super::environment::{self, Environment};
use super::manager::Manager;
use super::workloads::{ConfigMaps, read_config_maps};
use crate::engine::policy::is_account_name;
use crate::engine::text::json::text;

pub fn is_runner(object: &Value) -> bool {
    object["kind"] == "Runner" && text(&object["apiVersion"]).starts_with("apps.gitlab.com/")
}

pub fn config_map_names(runner: &Value) -> impl Iterator<Item = &str> {
    ["config", "env"].into_iter().filter_map(|key| runner["spec"][key].as_str())
}

pub fn describe(runner: &Value, config_maps: &ConfigMaps<'_>, namespace: Option<&str>) -> Manager {
    let (mut manager, spec) = (Manager::of_object(runner, namespace), &runner["spec"]);
    match spec["serviceaccount"].as_str().filter(|name| is_account_name(name)) {
        Some(account) => manager.account = account.into(),
        None => manager.guess_account("gitlab-runner-app-sa", "as the GitLab Operator names it"),
    }
    let mut environment = Environment::from([
        ("RUNNER_EXECUTOR".into(), "kubernetes".into()),
        ("KUBERNETES_HELPER_IMAGE".into(), text(&spec["helperImage"]).into()),
    ]);
    environment.extend(config_maps.get(text(&spec["env"])).into_iter().flatten().flat_map(environment::entries));
    read_config_maps(config_maps, &environment, &mut manager);
    if manager.executors.is_empty() {
        manager.add(config::read("", &Value::Null, &environment).unwrap_or_default());
    }
    if spec.get("podSpec").or(spec.get("deploymentSpec")).is_some() {
        manager.not_read("Its podSpec or deploymentSpec was not read. Run init against the cluster instead.".into());
    }
    for executor in &mut manager.executors {
        executor.namespace.get_or_insert_with(|| manager.namespace.clone());
        // The Operator picks a helper of its own.
        if executor.word("helper_image").is_none() {
            executor.unknown.push("helper_image");
        }
    }
    manager
}
