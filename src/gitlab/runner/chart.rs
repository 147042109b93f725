//! What the official Helm chart makes of its values.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::config::{self, NotToml};
use super::environment::{self, Environment};
use super::executor::Executor;
use super::manager::{Manager, USUAL_ACCOUNT};
use crate::engine::policy::{is_account_name, is_namespace};
use crate::engine::text::json::{items, text};
use crate::files::Release;
use crate::files::template::UNKNOWN;

const CHART: &str = "gitlab-runner";
const DEFAULT_CONFIG: &str =
    "[[runners]]\n[runners.kubernetes]\nnamespace = \"{{ default .Release.Namespace .Values.runners.jobNamespace }}\"";
/// The chart looks for this in the config's text, comments included.
static SETS_NAMESPACE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"namespace\s*=").expect("it is constant"));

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
        let whole_config = self.word("/runners/configOverride");
        let used_as_is = whole_config.filter(|_| self.is_from(87));
        let template = used_as_is.or(self.word("/runners/config")).unwrap_or(DEFAULT_CONFIG);
        let read = |home: &str| {
            let namespace = release.namespace.as_deref().or(namespace).unwrap_or(home);
            let context = json!({"Release": {"Name": release.name, "Namespace": namespace}, "Values": release.values});
            let registers_with = used_as_is.is_none().then(|| self.environment(template, namespace));
            config::read(template, &context, &registers_with.unwrap_or_default())
        };
        let likely = read(UNKNOWN)?.executors.into_iter().find_map(|executor| executor.namespace);
        let mut manager = Manager::new(release.name.as_deref().unwrap_or(self.name), home, likely.as_deref());
        manager.add(read(&manager.namespace)?);
        if manager.executors.is_empty() && used_as_is.is_none() && self.word("/runners/executor").is_none() {
            manager.executors.push(Executor::default());
        }
        if whole_config.is_some() {
            let verb = if used_as_is.is_some() { "reads" } else { "ignores" };
            manager.guesses.push(format!(
                "Assumed that its chart {verb} runners.configOverride, which 0.86 and older ignore. Check its version."
            ));
        }
        release.unread.iter().for_each(|what| manager.not_read(what.clone()));
        for key in ["/runners/configPath", "/extraEnvFromRefs/0"] {
            if release.values.pointer(key).is_some_and(|value| *value != "" && !value.is_null()) {
                let key = key.trim_end_matches("/0")[1..].replace('/', ".");
                manager.not_read(format!("What {key} points to was not read. Compare with a real job's pod."));
            }
        }
        self.name_account(&mut manager, creates_account);
        self.apply_old_keys(&mut manager);
        manager.runs_on(&release.values);
        for executor in &mut manager.executors {
            if used_as_is.is_none() {
                executor.register(self.word("/runners/name"), &self.full_name());
            }
            executor.settle_namespace();
        }
        Ok(manager)
    }

    /// Later variables win over earlier ones.
    fn environment(&self, config: &str, namespace: &str) -> Environment {
        let values = &self.release.values;
        let executor = self.word("/runners/executor").unwrap_or("kubernetes");
        let mut environment = Environment::from([("RUNNER_EXECUTOR".into(), executor.into())]);
        if !SETS_NAMESPACE.is_match(config) {
            environment.insert("KUBERNETES_NAMESPACE".into(), namespace.into());
        }
        environment.extend(environment::variables(&values["envVars"], namespace));
        environment.extend(environment::entries(&values["extraEnv"]));
        environment.extend(environment::entries(&values["extraEnvFrom"]));
        environment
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
            let Some(named) = self.word("/rbac/serviceAccountName") else {
                let usual = Some(self.full_name()).filter(|name| is_account_name(name));
                return manager.guess_account_instead_of_default(usual.as_deref().unwrap_or(USUAL_ACCOUNT));
            };
            Some(named)
        };
        let account = named.map_or_else(|| self.full_name(), str::to_owned);
        if account.contains('*') && is_account_name(&account.replace('*', "x")) {
            manager.guess_account(&account, "since the chart names it after the release");
            // The pattern holds for any name that the release may have.
            manager.is_account_guessed = !self.release.unread.is_empty();
        } else if !is_account_name(&account) || account.contains(UNKNOWN) {
            manager.guess_account(USUAL_ACCOUNT, "since its name is a placeholder");
        } else {
            manager.account = account;
            manager.is_account_guessed = named.is_none() && !self.release.unread.is_empty();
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

    fn apply_old_keys(&self, manager: &mut Manager) {
        let runners = &self.release.values["runners"];
        let tolerations = items(&runners["nodeTolerations"]).map(toleration);
        let mut old = json!({});
        let settings = json!({
            "namespace": runners["namespace"],
            "node_selector": runners["nodeSelector"],
            "node_tolerations": tolerations.collect::<Value>(),
            "service_account": runners["serviceAccountName"],
            "helper_image": runners["helpers"]["image"],
        });
        for (key, value) in settings.as_object().into_iter().flatten() {
            if !value.is_null() && *value != "" && *value != json!({}) {
                old[key] = value.clone();
            }
        }
        if old == json!({}) || self.minor.is_some_and(|minor| minor >= 53) {
            return;
        }
        let read = Executor::read(&json!({"kubernetes": old})).unwrap_or_default();
        if self.minor.is_none() {
            let note = "Assumed that its chart is 0.52 or older, since later ones ignore keys such as runners.nodeSelector. Check that.";
            manager.guesses.push(note.into());
        } else if !read.unknown.is_empty() {
            manager
                .guesses
                .push(format!("Its {} cannot be known. Compare with a real job's pod.", read.unknown.join(", ")));
        }
        for executor in &mut manager.executors {
            json_patch::merge(&mut executor.section, &old);
            executor.namespace = read.namespace.clone().or(executor.namespace.take());
        }
    }
}

/// A Kubernetes toleration as a key and a value of `node_tolerations`.
fn toleration(each: &Value) -> (String, String) {
    let key = text(&each["key"]);
    let pair = if each["operator"] == "Exists" { key.to_owned() } else { format!("{key}={}", text(&each["value"])) };
    (pair, text(&each["effect"]).to_owned())
}
