//! One `[runners.kubernetes]` section.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::labels::PodLabels;
use crate::engine::pod::{baseline, gitlab};
use crate::engine::policy::{
    ARCH_LABEL, ARCH_LABELS, ARCHITECTURES, Label, OS_LABELS, Taint, is_account_name, is_namespace,
};
use crate::engine::text::json::{items, strings};
use crate::files::template::UNKNOWN;

const TERMS: &str = "/affinity/node_affinity/required_during_scheduling_ignored_during_execution/node_selector_terms";

/// A value with a placeholder in it is left out, and its key is noted in `unknown`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Executor {
    pub name: Option<String>,
    /// The name in the configuration, where registering has replaced it.
    pub replaced_name: Option<String>,
    pub namespace: Option<String>,
    pub has_namespace_per_job: bool,
    /// A regular expression for the namespaces that a job's author may name.
    pub nameable_namespaces: Option<String>,
    pub account: Option<String>,
    /// A regular expression for the accounts that a job's author may name.
    pub nameable_accounts: Option<String>,
    pub helper_image: Option<String>,
    /// What the runner takes without a `helper_image`, if not x86_64.
    pub default_helper_arch: Option<String>,
    /// Whether `helper_image_autoset_arch_and_os` is on.
    pub helper_follows_manager: bool,
    pub runtime_class: Option<String>,
    /// Whether the selector and the tolerations include those of the RuntimeClass.
    pub is_runtime_class_read: bool,
    pub selector: BTreeMap<String, String>,
    /// Maps `key=value` or `key` to an effect, which may be empty.
    pub tolerations: BTreeMap<String, String>,
    /// The terms of the required node affinity, as Kubernetes spells them.
    pub terms: Vec<Vec<Value>>,
    pub labels: PodLabels,
    pub is_privileged: bool,
    pub may_change_selector: bool,
    pub may_change_tolerations: bool,
    /// Before each job it reads the account, or the pull secrets, that it is configured with.
    pub looks_up_account: bool,
    pub looks_up_pull_secrets: bool,
    /// With `FF_USE_LEGACY_KUBERNETES_EXECUTION_STRATEGY`, it never attaches to a container.
    pub only_execs: bool,
    pub hides_events: bool,
    pub unknown: Vec<&'static str>,
}

impl Executor {
    /// Takes a `[[runners]]` entry, if it has the section.
    pub(super) fn read(entry: &Value) -> Option<Self> {
        let section = entry.get("kubernetes")?;
        let is_known = |value: &Value| !value.to_string().contains(UNKNOWN) && !value.to_string().contains('$');
        let word = |value: &Value| value.as_str().filter(|word| !word.is_empty() && is_known(value)).map(str::to_owned);
        let map = |key: &str| strings(&section[key]).filter(|entry| is_known(&json!(entry))).collect();
        let expression = |key: &str| section[key].as_str().filter(|regex| !regex.is_empty()).map(str::to_owned);

        let terms = section.pointer(TERMS).into_iter().flat_map(items);
        let terms = terms.map(|term| items(&term["match_expressions"]).filter(|it| is_known(it)).cloned().collect());
        let keys =
            ["namespace", "namespace_per_job", "service_account", "helper_image", "node_selector", "node_tolerations"];
        let mut unknown: Vec<&str> = keys.into_iter().filter(|key| !is_known(&section[key])).collect();
        let namespace = word(&section["namespace"]).filter(|name| is_namespace(name));
        if !is_known(&section["affinity"]["node_affinity"]) {
            unknown.push("affinity");
        }
        if namespace.is_none() && word(&section["namespace"]).is_some() {
            unknown.push("namespace");
        }
        let looks_up = |key: &str| {
            let is_set = section[key].as_str().is_some_and(|name| !name.is_empty()) || section[key].get(0).is_some();
            is_set && section["resource_availability_check_max_attempts"] != 0
        };
        let labels = strings(&section["pod_labels"]);
        let mut executor = Self {
            default_helper_arch: word(&section["node_selector"][ARCH_LABEL]),
            helper_follows_manager: section["helper_image_autoset_arch_and_os"] == true,
            runtime_class: word(&section["runtime_class_name"]),
            is_runtime_class_read: false,
            may_change_tolerations: expression("node_tolerations_overwrite_allowed").is_some(),
            looks_up_account: looks_up("service_account"),
            looks_up_pull_secrets: looks_up("image_pull_secrets"),
            hides_events: section["print_pod_warning_events"] == false,
            only_execs: has_feature(entry, "FF_USE_LEGACY_KUBERNETES_EXECUTION_STRATEGY"),
            is_privileged: is_privileged(section),
            may_change_selector: expression("node_selector_overwrite_allowed").is_some(),
            name: word(&entry["name"]),
            replaced_name: None,
            has_namespace_per_job: section["namespace_per_job"] == true,
            nameable_namespaces: expression("namespace_overwrite_allowed"),
            account: word(&section["service_account"]).filter(|name| is_account_name(name) && name != "default"),
            nameable_accounts: expression("service_account_overwrite_allowed"),
            helper_image: word(&section["helper_image"]),
            selector: map("node_selector"),
            tolerations: map("node_tolerations"),
            terms: terms.filter(|term: &Vec<Value>| !term.is_empty()).collect(),
            labels: PodLabels {
                configured: labels.filter(|entry| !json!(entry).to_string().contains(UNKNOWN)).collect(),
                overwrite_allowed: expression("pod_labels_overwrite_allowed"),
            },
            namespace,
            unknown,
        };
        executor.apply_pod_spec(entry);
        Some(executor)
    }

    /// The official chart runs `register`, which takes its name from a flag, or else from the manager's pod.
    pub(super) fn register(&mut self, name: Option<&str>, workload: &str) {
        let is_known = |name: &&str| !name.contains(UNKNOWN) && !name.contains('$');
        let registered =
            name.map_or(Some(format!("{workload}-pod-suffix")), |name| Some(name).filter(is_known).map(str::to_owned));
        self.replaced_name = self.name.take().filter(|own| Some(own.as_str()) != name);
        self.name = registered;
    }

    /// For an executor whose settings were all read: with no namespace among them, the runner uses `default`.
    pub(super) fn settle_namespace(&mut self) {
        if !self.unknown.contains(&"namespace") {
            self.namespace.get_or_insert_with(|| "default".into());
        }
    }

    /// The keys in which two readings of one template differ.
    pub(super) fn differences(&self, other: &Self) -> impl Iterator<Item = &'static str> + use<> {
        let keys = [
            (
                "namespace",
                (&self.namespace, self.has_namespace_per_job) != (&other.namespace, other.has_namespace_per_job),
            ),
            ("service_account", self.account != other.account),
            ("helper_image", self.helper_image != other.helper_image),
            ("node_selector", self.selector != other.selector),
            ("node_tolerations", self.tolerations != other.tolerations),
            ("affinity", self.terms != other.terms),
        ];
        keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key)
    }

    /// The labels that each of its nodes must have, by the selector or by every term of the affinity.
    pub fn required_labels(&self) -> impl Iterator<Item = Label> {
        let in_every_term =
            self.terms.first().into_iter().flatten().filter(|each| self.terms.iter().all(|term| term.contains(each)));
        let single = in_every_term.filter(|each| each["operator"] == "In" && each["values"].get(1).is_none());
        let by_affinity = single.filter_map(|each| each["key"].as_str().zip(each["values"][0].as_str()));
        let by_selector = self.selector.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        by_selector.chain(by_affinity).filter_map(|(key, value)| Label::new(key, value).ok())
    }

    pub(super) fn selected_arch(&self) -> Option<&'static str> {
        let selected = self.required_labels().find(|label| ARCH_LABELS.contains(&&*label.key))?;
        ARCHITECTURES.into_iter().find(|arch| *arch == selected.value)
    }

    /// What its placement or its helper says.
    pub fn arch(&self) -> Option<&'static str> {
        let by_default = || ARCHITECTURES.into_iter().find(|arch| self.default_helper_arch.as_deref() == Some(arch));
        self.selected_arch().or_else(|| self.helper_image.as_deref().map_or_else(by_default, gitlab::arch_of_image))
    }

    pub fn is_for_windows(&self) -> bool {
        self.helper_image.as_ref().is_some_and(|image| gitlab::os_of_image(image) == "windows")
            || self.required_labels().any(|label| OS_LABELS.contains(&&*label.key) && label.value == "windows")
    }

    /// Whether a toleration is for this taint's key, and covers it.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|(pair, effect)| {
            let covers = pair.split_once('=').map_or(*pair == taint.key, |pair| pair == taint.pair());
            covers && (effect.is_empty() || effect == taint.effect.as_ref())
        })
    }

    /// The taints that its tolerations spell out. One with no effect is taken to be for NoSchedule.
    pub fn spelled_taints(&self) -> impl Iterator<Item = Taint> {
        let taints = self
            .tolerations
            .iter()
            .map(|(pair, effect)| format!("{pair}:{}", if effect.is_empty() { "NoSchedule" } else { effect }));
        taints.filter_map(|taint| Taint::parse(&taint).ok()).filter(|taint| self.tolerates(taint))
    }
}

pub(super) fn has_feature(entry: &Value, flag: &str) -> bool {
    let mut variables = items(&entry["environment"]).filter_map(Value::as_str);
    let in_environment = variables.any(|each| matches!(each.strip_prefix(flag), Some("=true" | "=1")));
    entry["feature_flags"][flag].as_bool().unwrap_or(in_environment)
}

fn is_privileged(section: &Value) -> bool {
    let exceeds_baseline = |added: &Value| {
        items(added)
            .filter_map(Value::as_str)
            .any(|name| !baseline::CAPABILITIES.contains(&name.trim_start_matches("CAP_")))
    };
    let contexts = ["build", "helper", "service", "init_permissions"];
    let mut contexts = contexts.iter().map(|name| &section[format!("{name}_container_security_context")]);
    section["privileged"] == true
        || section["volumes"]["host_path"].get(0).is_some()
        || exceeds_baseline(&section["cap_add"])
        || contexts.any(|context| context["privileged"] == true || exceeds_baseline(&context["capabilities"]["add"]))
}
