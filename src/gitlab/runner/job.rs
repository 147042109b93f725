//! The pod that an executor would make next, and what could make a real one differ.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::executor::Executor;
use super::manager::Manager;
use crate::engine::decide::Nodes;
use crate::engine::decide::scheduling::fit;
use crate::engine::pod::{CONFINED_LABEL, Pod, Spec, gitlab};
use crate::engine::text::{OneLine, some_of};

impl Executor {
    /// The pod of a job that overrides nothing.
    pub fn job(&self) -> Value {
        let name = "runner-next-project-0-concurrent-0";
        let labels = self.labels.of_job(name, self.name.as_deref());
        let toleration = |(pair, effect): (&String, &String)| match pair.split_once('=') {
            Some((key, value)) => json!({"key": key, "operator": "Equal", "value": value, "effect": effect}),
            None => json!({"key": pair, "operator": "Exists", "effect": effect}),
        };
        let mut spec = json!({
            "serviceAccountName": self.account.as_deref().unwrap_or("default"),
            "nodeSelector": self.selector,
            "tolerations": self.tolerations.iter().map(toleration).collect::<Value>(),
            "containers": [{"name": "build", "image": "build"}, {"name": "helper", "image": self.helper()}],
        });
        if self.is_privileged {
            spec["containers"][0]["securityContext"] = json!({"privileged": true});
        }
        if let Some(class) = &self.runtime_class {
            spec["runtimeClassName"] = json!(class);
        }
        if !self.terms.is_empty() {
            let terms: Value = self.terms.iter().map(|term| json!({"matchExpressions": term})).collect();
            spec["affinity"] = json!({
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}},
            });
        }
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec})
    }

    /// An image whose tag says what the real helper's would. It has none where that cannot be known.
    fn helper(&self) -> String {
        let os = if self.is_for_windows() { "-servercore" } else { "" };
        match (&self.helper_image, &self.default_helper_arch) {
            (Some(image), _) => image.clone(),
            _ if !self.is_helper_known() => "helper".into(),
            (None, arch) => {
                format!("helper:{}{os}", arch.as_deref().filter(|arch| *arch != "amd64").unwrap_or("x86_64"))
            }
        }
    }

    pub fn is_helper_known(&self) -> bool {
        !self.unknown.contains(&"helper_image")
            && (self.helper_image.is_some() || self.default_helper_arch.is_some() || !self.helper_follows_manager)
    }

    /// Says so if its jobs select an architecture that their helper cannot run on.
    pub fn wrong_helper(&self) -> Option<String> {
        let (selected, helper) = (self.selected_arch()?, gitlab::arch_of_image(&self.helper())?);
        (!gitlab::hosts_of(&helper).contains(&selected)).then(|| {
            format!(
                "Its jobs select {selected} nodes, but its helper image is for {helper}. Set helper_image, or \
                 kubernetes.io/arch in node_selector: the runner reads no other label."
            )
        })
    }

    /// Says so if `job`, its next pod as admitted, could break out onto a node that holds a runner's token.
    pub fn beside_managers(&self, job: Pod<'_>, managers: &[Manager], nodes: &Nodes) -> Option<String> {
        let is_free_to_move = self.may_change_selector && job.label(CONFINED_LABEL).is_none();
        let mut spec = job.is_privileged().then(|| job.spec.clone())?;
        if is_free_to_move {
            spec.node_selector = Default::default();
        }
        let open: BTreeSet<&str> = fit(&spec, nodes).open.iter().map(|node| &*node.name).collect();
        let mut shared = BTreeSet::new();
        let mut names = Vec::new();
        for manager in managers {
            let placement = Spec::deserialize(&manager.placement).unwrap_or_default();
            let its_nodes = fit(&placement, nodes).open.into_iter().map(|node| &*node.name);
            let common: Vec<&str> = its_nodes.filter(|name| open.contains(name)).collect();
            names.extend((!common.is_empty()).then(|| format!("{}/{}", manager.namespace, manager.name)));
            shared.extend(common);
        }
        (!names.is_empty()).then(|| {
            format!(
                "are privileged, and can share a node with a manager and take its token: {}, on {}",
                some_of(names),
                some_of(shared)
            )
        })
    }

    /// Sentences on how its real jobs may differ from `job`.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        let overwrites = [
            ("labels", self.labels.overwrite_allowed.is_some()),
            ("node selector", self.may_change_selector),
            ("tolerations", self.may_change_tolerations),
            ("account", self.nameable_accounts.is_some()),
        ];
        let allowed: Vec<&str> =
            overwrites.iter().filter(|(_, is_allowed)| *is_allowed).map(|(what, _)| *what).collect();
        if !allowed.is_empty() {
            caveats.push(format!("A job may set its own {} (*_overwrite_allowed).", allowed.join(" and ")));
        }
        if let Some(class) = self.runtime_class.as_ref().filter(|_| !self.is_runtime_class_read) {
            caveats
                .push(format!("RuntimeClass {} was not read, and may add a selector and tolerations.", OneLine(class)));
        }
        if self.helper_follows_manager && !self.is_helper_known() {
            caveats.push("Its helper has the architecture of whichever node the manager runs on.".into());
        }
        caveats
    }
}
