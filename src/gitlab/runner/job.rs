//! A runner's next job, as it would reach admission, and what could make a real one differ.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::executor::{Executor, Overwrite};
use super::manager::Manager;
use crate::engine::admission::BuiltIn;
use crate::engine::decide::Nodes;
use crate::engine::decide::scheduling::allowed_nodes;
use crate::engine::pod::{CONFINED_LABEL, OwnedPod, Pod, Spec, gitlab};
use crate::engine::text::{OneLine, some_of};

pub struct NextJob<'m> {
    pub manager: &'m Manager,
    pub executor: &'m Executor,
    pub user: String,
    pub namespace: &'m str,
    /// As the runner sends it. It may hold a patch's secrets.
    pub sent: Value,
    /// With what the API server adds first.
    pub pod: OwnedPod,
    pub unread_runtime_class: Option<String>,
}

/// One for each `[[runners]]` entry.
pub fn next_jobs<'m>(managers: &'m [Manager], built_in: &BuiltIn) -> Vec<NextJob<'m>> {
    let of_manager = |manager: &'m Manager| manager.executors.iter().map(move |it| NextJob::new(manager, it, built_in));
    managers.iter().flat_map(of_manager).collect()
}

impl<'m> NextJob<'m> {
    fn new(manager: &'m Manager, executor: &'m Executor, built_in: &BuiltIn) -> Self {
        let namespace = manager.next_job_namespace(executor);
        let sent = executor.pod();
        let mut arrived = sent.clone();
        built_in.apply(namespace, &mut arrived);
        Self {
            user: manager.user(),
            unread_runtime_class: built_in.unread_class(&sent).map(str::to_owned),
            // A setting of the wrong type keeps the runner itself from starting.
            pod: OwnedPod::new(arrived).unwrap_or_default(),
            manager,
            executor,
            namespace,
            sent,
        }
    }

    /// "ci/gitlab-runner", and the entry's name where the manager has several.
    pub fn runner(&self) -> String {
        let Manager { namespace, name, executors, .. } = self.manager;
        let number = executors.element_offset(self.executor).unwrap_or(0) + 1;
        match &self.executor.name {
            _ if executors.len() == 1 => format!("{namespace}/{name}"),
            Some(entry) => format!("{namespace}/{name} ({})", OneLine(entry)),
            None => format!("{namespace}/{name} (entry {number})"),
        }
    }

    /// The pod that was sent, with nothing that could be a secret.
    pub fn shown(&self) -> Value {
        let spec = &self.sent["spec"];
        let containers = spec["containers"].as_array().into_iter().flatten();
        let containers = containers.map(|container| {
            let fields = ["name", "image", "securityContext", "resources"];
            fields.into_iter().map(|field| (field, container[field].clone())).collect::<Value>()
        });
        let mut shown = json!({"containers": containers.collect::<Value>()});
        for field in ["serviceAccountName", "nodeSelector", "tolerations", "affinity", "runtimeClassName"] {
            json_patch::merge(&mut shown, &json!({field: spec[field]}));
        }
        let metadata = json!({"name": self.sent["metadata"]["name"], "labels": self.sent["metadata"]["labels"]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": shown})
    }

    /// It is privileged, or would be if it had a service.
    pub fn may_be_privileged(&self) -> bool {
        OwnedPod::new(self.executor.with_a_service(self.pod.json().clone())).is_ok_and(|pod| pod.view().is_privileged())
    }

    /// Says so if it selects an architecture that its helper cannot run on.
    pub fn wrong_helper(&self) -> Option<String> {
        let selected = self.pod.view().spec.required_arch()?;
        let helper = gitlab::helper_arch(self.pod.view())?;
        (!gitlab::hosts_of(&helper).contains(&selected)).then(|| {
            format!(
                "Its jobs select {selected} nodes, but its helper image is for {helper}. Set helper_image, or \
                 kubernetes.io/arch in node_selector: the runner reads no other label."
            )
        })
    }

    /// Says so if the job, as it was `admitted`, could break out onto a node that holds a runner's token.
    pub fn beside_managers(&self, admitted: Pod<'_>, managers: &[Manager], nodes: &Nodes) -> Option<String> {
        let mut spec = self.may_be_privileged().then(|| admitted.spec.clone())?;
        if self.executor.allows(Overwrite::NodeSelector).is_some() && admitted.label(CONFINED_LABEL).is_none() {
            spec.node_selector = Default::default();
        }
        let open: BTreeSet<&str> = allowed_nodes(&spec, nodes).iter().map(|node| &*node.name).collect();
        let mut shared = BTreeSet::new();
        let mut names = Vec::new();
        for manager in managers {
            let placement = Spec::deserialize(&manager.placement).unwrap_or_default();
            let its_nodes = allowed_nodes(&placement, nodes).into_iter().map(|node| &*node.name);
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

    /// Sentences on how real jobs may differ from this one.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        let overwrites = [
            ("labels", Overwrite::PodLabels),
            ("node selector", Overwrite::NodeSelector),
            ("tolerations", Overwrite::NodeTolerations),
            ("account", Overwrite::ServiceAccount),
        ];
        let allowed = overwrites.into_iter().filter(|(_, overwrite)| self.executor.allows(*overwrite).is_some());
        let allowed: Vec<&str> = allowed.map(|(what, _)| what).collect();
        if !allowed.is_empty() {
            caveats.push(format!(
                "A job may set its own {} (*_overwrite_allowed). Allow only what jobs need.",
                allowed.join(" and ")
            ));
        }
        if let Some(class) = &self.unread_runtime_class {
            caveats.push(format!(
                "RuntimeClass {} was not read, and may add a selector and tolerations. Check it.",
                OneLine(class)
            ));
        }
        if self.executor.helper_follows_manager() && !self.executor.is_helper_known() {
            caveats.push(
                "Its helper has the architecture of whichever node the manager runs on. Set helper_image.".into(),
            );
        }
        caveats
    }
}
