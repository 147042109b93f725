//! What the official Helm chart makes of its values.

use serde_json::{Value, json};

use super::config::{self, NotToml};
use super::executor::Executor;
use super::manager::Manager;
use crate::gitops::Release;
use crate::gitops::template::UNKNOWN;
use crate::policy::{is_account_name, is_namespace};

const CHART: &str = "gitlab-runner";
const DEFAULT_CONFIG: &str = "[[runners]]\n[runners.kubernetes]\n";

struct Chart<'r> {
    release: &'r Release,
    /// A subchart goes by its alias.
    name: &'r str,
    /// The 66 of 0.66.0.
    minor: Option<u32>,
}

/// The release itself if it is of the runner's chart, or else those of its subcharts that are.
pub fn managers(release: &Release, namespace: Option<&str>) -> Result<Vec<Manager>, NotToml> {
    let looks_like_one = |values: &Value| values["runners"].is_object() || values["gitlabUrl"].is_string();
    let is_on = |values: &Value| values["install"] != false && values["enabled"] != false;
    let subcharts = release
        .subcharts()
        .filter(|each| (each.chart == CHART || looks_like_one(&each.values)) && each.chart != "runners");
    let subcharts: Vec<Release> = subcharts.collect();
    if looks_like_one(&release.values) || (release.chart == CHART && subcharts.is_empty()) {
        return Ok(vec![Chart::of(release, CHART).manager(namespace, false)?]);
    }
    // GitLab's own chart turns the runner's account on.
    let is_in_gitlab = release.chart == "gitlab" || release.values["global"].get("hosts").is_some();
    subcharts
        .iter()
        .filter(|each| is_on(&each.values))
        .map(|each| Chart::of(each, &each.chart).manager(namespace, is_in_gitlab))
        .collect()
}

impl<'r> Chart<'r> {
    fn of(release: &'r Release, name: &'r str) -> Self {
        let minor = release
            .version
            .as_ref()
            .and_then(|version| version.trim_start_matches('v').strip_prefix("0.")?.split('.').next()?.parse().ok());
        Self { release, name, minor }
    }

    fn is_from(&self, minor: u32) -> bool {
        self.minor.is_none_or(|own| own >= minor)
    }

    fn word(&self, pointer: &str) -> Option<&'r str> {
        self.release.values.pointer(pointer)?.as_str().filter(|word| !word.is_empty())
    }

    fn manager(&self, namespace: Option<&str>, creates_account: bool) -> Result<Manager, NotToml> {
        let release = self.release;
        let overridden = self.word("/namespace").filter(|name| self.is_from(79) && is_namespace(name));
        let home = overridden.or(release.namespace.as_deref()).or(namespace);
        let template = self.word("/runners/config").unwrap_or(DEFAULT_CONFIG);
        let read = |home: Option<&str>| {
            config::read(
                template,
                &json!({
                    "Release": {"Name": release.name, "Namespace": release.namespace.as_deref().or(home)},
                    "Values": release.values,
                }),
            )
        };
        let likely = read(None)?.executors.into_iter().find_map(|executor| executor.namespace);
        let mut manager = Manager::new(release.name.as_deref().unwrap_or(self.name), home, likely.as_deref());
        let config = read(Some(&manager.namespace))?;
        manager.guesses.extend(config.guesses);
        manager.executors = if config.executors.is_empty() { vec![Executor::default()] } else { config.executors };
        if !release.is_whole && release.name.is_some() {
            manager
                .guesses
                .push("values that could not be read here change neither its account nor its jobs".to_owned());
        }
        self.name_account(&mut manager, creates_account);
        self.apply_other_keys(&mut manager);
        Ok(manager)
    }

    fn name_account(&self, manager: &mut Manager, creates_by_default: bool) {
        let is_set =
            |pointer: &str| self.release.values.pointer(pointer).map(|value| *value == true || *value == "true");
        let has_own_section = self.is_from(66)
            && (is_set("/serviceAccount/create") == Some(true) || self.word("/serviceAccount/name").is_some());
        let named = if has_own_section {
            self.word("/serviceAccount/name")
        } else if is_set("/rbac/create").unwrap_or(creates_by_default) {
            self.word("/rbac/generatedServiceAccountName").filter(|_| self.is_from(64))
        } else {
            self.word("/rbac/serviceAccountName").or(Some("default"))
        };
        let account = named.map_or_else(|| self.full_name(), str::to_owned);
        if account.contains('*') && is_account_name(&account.replace('*', "x")) {
            manager.guess_account(&account, "since the chart names it after the release");
        } else if !is_account_name(&account) || account.contains(UNKNOWN) {
            manager.guess_account("*gitlab-runner*", "since its name is a placeholder");
        } else if account == "default" && !self.release.is_whole {
            manager.guess_account(&account, "since these values create none");
        } else {
            manager.account = account;
        }
    }

    /// A pattern, where the release's name is not known.
    fn full_name(&self) -> String {
        let name = self.word("/nameOverride").unwrap_or(self.name);
        let full = match (self.word("/fullnameOverride"), &self.release.name) {
            (Some(full), _) => full.to_owned(),
            (None, None) => return format!("*{name}*"),
            (None, Some(release)) if self.is_from(41) && release.starts_with(name) => release.clone(),
            (None, Some(release)) => format!("{release}-{name}"),
        };
        full[..full.floor_char_boundary(63)].trim_end_matches('-').to_owned()
    }

    fn apply_other_keys(&self, manager: &mut Manager) {
        let runners = &self.release.values["runners"];
        let tolerations = runners["nodeTolerations"].as_array().into_iter().flatten().map(|each| {
            let word = |key: &str| each[key].as_str().unwrap_or_default();
            let pair = if word("operator") == "Exists" {
                word("key").to_owned()
            } else {
                format!("{}={}", word("key"), word("value"))
            };
            (pair, word("effect"))
        });
        let old = json!({"kubernetes": {
            "node_selector": runners["nodeSelector"],
            "node_tolerations": tolerations.collect::<Value>(),
            "service_account": runners["serviceAccountName"],
            "helper_image": runners["helpers"]["image"],
        }});
        let old = Executor::read(&old).filter(|old| *old != Executor::default());
        match (&old, self.minor) {
            (Some(_), None) => manager.guesses.push(
                "its chart is 0.52 or older: from 0.53 it ignores \
                runners.nodeSelector, nodeTolerations, serviceAccountName and helpers"
                    .into(),
            ),
            (Some(old), Some(..53)) if !old.unknown.is_empty() => {
                manager.guesses.push(format!("its {} cannot be known", old.unknown.join(", ")))
            }
            _ => {}
        }
        let old = old.filter(|_| self.minor.is_none_or(|minor| minor < 53)).unwrap_or_default();
        let namespace =
            self.word("/runners/jobNamespace").or(self.word("/runners/namespace")).filter(|name| is_namespace(name));
        for executor in &mut manager.executors {
            executor.register(self.word("/runners/name"), &self.full_name());
            executor.selector.extend(old.selector.clone());
            executor.tolerations.extend(old.tolerations.clone());
            executor.account = old.account.clone().or(executor.account.take());
            executor.helper_image = old.helper_image.clone().or(executor.helper_image.take());
            // With none in the config, the chart sets it in the environment.
            executor.namespace.get_or_insert_with(|| namespace.unwrap_or(&manager.namespace).to_owned());
        }
    }
}
