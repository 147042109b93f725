//! One `[runners.kubernetes]` section: its settings, and which of them could not be read.

use serde_json::{Value, json};

use super::labels::PodLabels;
use crate::engine::policy::is_namespace;
use crate::engine::text::json::{items, strings};
use crate::files::template::UNKNOWN;

/// The settings on which the engine's answers depend.
const DECISIVE: [&str; 12] = [
    "namespace",
    "namespace_per_job",
    "service_account",
    "helper_image",
    "node_selector",
    "node_tolerations",
    "affinity",
    "privileged",
    "cap_add",
    "build_container_security_context",
    "helper_container_security_context",
    "pod_security_context",
];

#[derive(Clone, Default, PartialEq)]
pub struct Executor {
    pub name: Option<String>,
    /// The name in the configuration, where registering has replaced it.
    pub replaced_name: Option<String>,
    /// Its real name is that of its manager's pod, for which `name` stands in.
    pub(super) is_named_after_pod: bool,
    pub namespace: Option<String>,
    pub labels: PodLabels,
    /// The section as written. It may hold placeholders, and secrets.
    pub(super) section: Value,
    /// The architecture that the manager's own pod selects.
    pub(super) managers_arch: Option<String>,
    features: Vec<Feature>,
    /// The keys whose values hold a placeholder, or are not in the configuration at all.
    pub unknown: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq, strum::AsRefStr, strum::VariantArray)]
pub enum Feature {
    #[strum(serialize = "FF_USE_ADVANCED_POD_SPEC_CONFIGURATION")]
    PodSpec,
    /// It never attaches to a container.
    #[strum(serialize = "FF_USE_LEGACY_KUBERNETES_EXECUTION_STRATEGY")]
    OnlyExec,
}

/// What a job's variables may overwrite.
#[derive(Clone, Copy, strum::AsRefStr)]
#[strum(serialize_all = "snake_case")]
pub enum Overwrite {
    Namespace,
    ServiceAccount,
    NodeSelector,
    NodeTolerations,
    PodLabels,
}

impl Executor {
    /// Takes a `[[runners]]` entry, if it is for Kubernetes. Registering writes an empty section for every executor.
    pub(super) fn read(entry: &Value) -> Option<Self> {
        let is_for_another = known_word(&entry["executor"]).is_some_and(|name| name != "kubernetes");
        let section = entry.get("kubernetes").filter(|section| section.is_object() && !is_for_another)?;
        let namespace = known_word(&section["namespace"]);
        let is_decisive = |key: &str| if key == "affinity" { &section[key]["node_affinity"] } else { &section[key] };
        let mut executor = Self {
            name: known_word(&entry["name"]).map(str::to_owned),
            namespace: namespace.filter(|name| is_namespace(name)).map(str::to_owned),
            section: section.clone(),
            features: <Feature as strum::VariantArray>::VARIANTS
                .iter()
                .copied()
                .filter(|it| is_on(entry, *it))
                .collect(),
            unknown: DECISIVE.into_iter().filter(|key| !is_known(is_decisive(key))).collect(),
            ..Self::default()
        };
        executor.labels = PodLabels {
            configured: strings(&section["pod_labels"])
                .filter(|entry| !json!(entry).to_string().contains(UNKNOWN))
                .collect(),
            overwrite_allowed: executor.allows(Overwrite::PodLabels).map(str::to_owned),
        };
        if namespace.is_some() && executor.namespace.is_none() {
            executor.unknown.push("namespace");
        }
        if !executor.are_patches_known() {
            executor.unknown.push("pod_spec");
        }
        Some(executor)
    }

    /// The official chart runs `register`, which takes its name from a flag, or else from the manager's pod.
    pub(super) fn register(&mut self, name: Option<&str>, workload: &str) {
        self.replaced_name = self.name.take().filter(|own| Some(own.as_str()) != name);
        self.is_named_after_pod = name.is_none();
        self.name = match name {
            Some(name) => is_known(&json!(name)).then(|| name.to_owned()),
            None => Some(format!("{workload}-pod-suffix")),
        };
    }

    /// For an executor whose settings were all read: with no namespace among them, the runner uses `default`.
    pub(super) fn settle_namespace(&mut self) {
        if !self.unknown.contains(&"namespace") {
            self.namespace.get_or_insert_with(|| "default".into());
        }
    }

    /// The keys in which two readings of one template differ.
    pub(super) fn differences(&self, other: &Self) -> Vec<&'static str> {
        DECISIVE.into_iter().chain(["pod_spec"]).filter(|key| self.section[key] != other.section[key]).collect()
    }

    /// A setting that is text, unless it is empty or holds a placeholder.
    pub fn word(&self, key: &str) -> Option<&str> {
        known_word(&self.section[key])
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// The regular expression for what a job's author may set.
    pub fn allows(&self, overwrite: Overwrite) -> Option<&str> {
        self.section[format!("{}_overwrite_allowed", overwrite.as_ref())].as_str().filter(|regex| !regex.is_empty())
    }

    pub fn has_namespace_per_job(&self) -> bool {
        self.section["namespace_per_job"] == true
    }

    pub fn hides_events(&self) -> bool {
        self.section["print_pod_warning_events"] == false
    }

    pub fn makes_disruption_budgets(&self) -> bool {
        self.section["pod_disruption_budget"] == true
    }

    /// Before each job it reads the objects that this setting names. By default it does not.
    pub fn looks_up(&self, key: &str) -> bool {
        let setting = &self.section[key];
        let is_set = setting.as_str().is_some_and(|name| !name.is_empty()) || setting.get(0).is_some();
        is_set
            && self.section["resource_availability_check_max_attempts"].as_i64().is_some_and(|attempts| attempts != 0)
    }
}

/// It has neither a template's placeholder nor a job's variable in it.
pub(super) fn is_known(value: &Value) -> bool {
    let text = value.to_string();
    !text.contains(UNKNOWN) && !text.contains('$')
}

fn known_word(value: &Value) -> Option<&str> {
    value.as_str().filter(|word| !word.is_empty() && is_known(value))
}

fn is_on(entry: &Value, feature: Feature) -> bool {
    let flag = feature.as_ref();
    let mut variables = items(&entry["environment"]).filter_map(Value::as_str);
    let in_environment = variables.any(|each| matches!(each.strip_prefix(flag), Some("=true" | "=1")));
    entry["feature_flags"][flag].as_bool().unwrap_or(in_environment)
}
