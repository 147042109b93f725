//! The pod that an executor makes for a job that overrides nothing. A setting that cannot be known is left out.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::executor::{Executor, is_known};
use crate::engine::policy::{ARCH_LABEL, OS_LABEL, is_account_name};
use crate::engine::text::json::{items, strings, text};

const NAME: &str = "runner-next-project-0-concurrent-0";
const TERMS: &str = "/affinity/node_affinity/required_during_scheduling_ignored_during_execution/node_selector_terms";

impl Executor {
    pub(super) fn pod(&self) -> Value {
        let labels = self.labels.of_job(NAME, self.name.as_deref());
        let metadata = json!({"name": NAME, "labels": labels, "annotations": self.map("pod_annotations")});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.patched_spec()})
    }

    /// Before its `pod_spec` patches.
    pub(super) fn spec(&self) -> Value {
        let helper = self.helper_image();
        let host_paths = items(&self.section["volumes"]["host_path"]).enumerate().map(|(index, volume)| {
            let path = volume["host_path"].as_str().or(volume["mount_path"].as_str());
            json!({"name": volume["name"].as_str().map_or(format!("host-{index}"), str::to_owned), "hostPath": {"path": path}})
        });
        let tolerations = self.map("node_tolerations").into_iter().map(|(pair, effect)| toleration(&pair, &effect));
        let mut containers =
            vec![self.container("build", "build", "", "build"), self.container("helper", "helper", "helper_", &helper)];
        containers.extend(
            (0..items(&self.section["services"]).count())
                .map(|index| self.container(&format!("svc-{index}"), "service", "service_", "service")),
        );
        without_nulls(json!({
            "restartPolicy": "Never",
            "serviceAccountName": self.word("service_account").filter(|name| is_account_name(name)).unwrap_or("default"),
            "nodeSelector": self.map("node_selector"),
            "tolerations": tolerations.collect::<Value>(),
            "affinity": self.affinity(),
            "runtimeClassName": self.word("runtime_class_name"),
            "priorityClassName": self.word("priority_class_name"),
            "schedulerName": self.word("scheduler_name"),
            "securityContext": security_context(&self.section["pod_security_context"]),
            "volumes": host_paths.collect::<Value>(),
            "initContainers": [self.container("init-permissions", "init_permissions", "helper_", &helper)],
            "containers": containers,
        }))
    }

    /// Whether a job's services are privileged, although the pod of a job with none is not.
    pub(super) fn with_a_service(&self, mut pod: Value) -> Value {
        if let Some(containers) = pod["spec"]["containers"].as_array_mut() {
            containers.push(without_nulls(self.container("svc-of-the-job", "service", "service_", "service")));
        }
        pod
    }

    fn map(&self, key: &str) -> BTreeMap<String, String> {
        strings(&self.section[key]).filter(|entry| is_known(&json!(entry))).collect()
    }

    /// `role` starts the key of its security context, and `prefix` those of its resources.
    fn container(&self, name: &str, role: &str, prefix: &str, image: &str) -> Value {
        let own = &self.section[format!("{role}_container_security_context")];
        let mut context = security_context(own);
        context["privileged"] = json!(own["privileged"].as_bool().or(self.section["privileged"].as_bool()));
        let escalation =
            own["allow_privilege_escalation"].as_bool().or(self.section["allow_privilege_escalation"].as_bool());
        context["allowPrivilegeEscalation"] = json!(escalation);
        context["capabilities"] = self.capabilities(&own["capabilities"]);
        let amounts = |end: &str| -> Value {
            let amount = |resource: &str| self.word(&format!("{prefix}{}_{end}", resource.replace('-', "_")));
            ["cpu", "memory", "ephemeral-storage"]
                .into_iter()
                .map(|resource| (resource, json!(amount(resource))))
                .collect()
        };
        let resources = json!({"requests": amounts("request"), "limits": amounts("limit")});
        json!({"name": name, "image": image, "securityContext": context, "resources": resources})
    }

    /// A container's own list replaces the executor's. The runner drops NET_RAW unless it is added.
    fn capabilities(&self, own: &Value) -> Value {
        let names = |list: &Value| -> BTreeSet<String> {
            items(list).filter(|it| is_known(it)).map(|it| text(it).into()).collect()
        };
        let mut dropped = names(&self.section["cap_drop"]);
        let added = &names(&self.section["cap_add"]) - &dropped;
        if !added.contains("NET_RAW") {
            dropped.insert("NET_RAW".into());
        }
        let or_own = |key: &str, common: BTreeSet<String>| if own[key].is_array() { names(&own[key]) } else { common };
        json!({"add": or_own("add", added), "drop": or_own("drop", dropped)})
    }

    fn affinity(&self) -> Option<Value> {
        let known = |list: &Value| items(list).filter(|each| is_known(each)).cloned().collect::<Vec<Value>>();
        let mut terms = Vec::new();
        for term in items(self.section.pointer(TERMS)?) {
            let expressions = known(&term["match_expressions"]);
            let fields = known(&term["match_fields"]);
            if expressions.len() + fields.len() > 0 {
                terms.push(json!({"matchExpressions": expressions, "matchFields": fields}));
            }
        }
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        (!terms.is_empty()).then(|| json!({"nodeAffinity": required}))
    }

    /// An image whose tag says what the real helper's would. It has none where that cannot be known.
    fn helper_image(&self) -> String {
        if let Some(image) = self.word("helper_image") {
            return image.to_owned();
        }
        if !self.is_helper_known() {
            return "helper".into();
        }
        let arch = self.default_helpers_arch().filter(|arch| arch != "amd64").unwrap_or("x86_64".into());
        let is_for_windows = self.map("node_selector").get(OS_LABEL).is_some_and(|os| os == "windows");
        format!("helper:{arch}{}", if is_for_windows { "-servercore" } else { "" })
    }

    /// What the runner takes without a `helper_image`, if anything tells it to take another than x86_64.
    fn default_helpers_arch(&self) -> Option<String> {
        let of_manager = self.managers_arch.clone().filter(|_| self.helper_follows_manager());
        self.map("node_selector").remove(ARCH_LABEL).or(of_manager)
    }

    pub(super) fn helper_follows_manager(&self) -> bool {
        self.section["helper_image_autoset_arch_and_os"] == true
    }

    /// A setting picks its helper, and not the runner's default.
    pub fn chooses_helper(&self) -> bool {
        self.word("helper_image").is_some() || self.default_helpers_arch().is_some()
    }

    pub fn is_helper_known(&self) -> bool {
        !self.unknown.contains(&"helper_image") && (self.chooses_helper() || !self.helper_follows_manager())
    }
}

/// From a key and a value of `node_tolerations`.
fn toleration(pair: &str, effect: &str) -> Value {
    match pair.split_once('=') {
        Some((key, value)) => json!({"key": key, "operator": "Equal", "value": value, "effect": effect}),
        None => json!({"key": pair, "operator": "Exists", "effect": effect}),
    }
}

/// The settings that a pod's context and a container's have in common, or that only one of them takes.
fn security_context(settings: &Value) -> Value {
    let setting = |key: &str| Some(&settings[key]).filter(|value| is_known(value) && **value != "");
    let profile = |key: &str| {
        let profile = setting(key).filter(|profile| !text(&profile["type"]).is_empty())?;
        Some(
            json!({"type": profile["type"], "localhostProfile": profile["localhost_profile"].as_str().filter(|it| !it.is_empty())}),
        )
    };
    let proc_mount = setting("proc_mount").filter(|mount| text(mount).trim().eq_ignore_ascii_case("unmasked"));
    json!({
        "runAsUser": setting("run_as_user"),
        "runAsGroup": setting("run_as_group"),
        "runAsNonRoot": setting("run_as_non_root"),
        "seLinuxOptions": setting("selinux_type").and_then(Value::as_str).map(|kind| json!({"type": kind})),
        "procMount": proc_mount.map(|_| "Unmasked"),
        "seccompProfile": profile("seccomp_profile"),
        "appArmorProfile": profile("app_armor_profile"),
    })
}

/// The runner writes no field that is unset, and a JSON patch can tell.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let set = fields.into_iter().filter(|(_, value)| !value.is_null());
            set.map(|(key, value)| (key, without_nulls(value))).collect::<Map<_, _>>().into()
        }
        scalar => scalar,
    }
}
