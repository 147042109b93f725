//! Reads pods into the engine's view, a page at a time.

use anyhow::ensure;
use k8s_openapi::api::core::v1 as core;
use kube::Resource;
use kube::api::{GetParams, ListParams};
use kube::core::Request;

use super::client::Cluster;
use super::error::ApiError;
use super::paging::Page;
use crate::pod::{List, Metadata, Pod, Spec, Text, views};
use crate::policy::{is_account_name, is_namespace};

views! {
    pub struct StoredPod<'a> {
        pub metadata: Metadata<'a>,
        pub spec: Spec<'a>,
        pub status: Status<'a>,
    }

    pub struct Status<'a> {
        pub phase: Text<'a>,
        pub reason: Text<'a>,
        pub conditions: List<Explanation<'a>>,
        pub message: Text<'a>,
        pub init_container_statuses: List<ContainerStatus<'a>>,
        pub container_statuses: List<ContainerStatus<'a>>,
    }

    pub struct ContainerStatus<'a> {
        pub name: Text<'a>,
        pub state: ContainerState<'a>,
    }

    pub struct ContainerState<'a> {
        pub waiting: Option<Explanation<'a>>,
        pub terminated: Option<Explanation<'a>>,
    }

    /// A condition of the pod, or the state of a container.
    pub struct Explanation<'a> {
        #[serde(rename = "type")]
        pub kind: Text<'a>,
        pub status: Text<'a>,
        pub reason: Text<'a>,
        pub message: Text<'a>,
        pub exit_code: i64,
    }
}

impl<'a> Status<'a> {
    pub fn containers(&self) -> impl Iterator<Item = &ContainerStatus<'a>> {
        self.init_container_statuses.iter().chain(&*self.container_statuses)
    }

    pub fn states(&self) -> impl Iterator<Item = &ContainerState<'a>> {
        self.containers().map(|container| &container.state)
    }

    /// What the scheduler said, if it found no node.
    pub fn unschedulable(&self) -> Option<&str> {
        self.conditions
            .iter()
            .find(|condition| condition.reason == "Unschedulable")
            .map(|condition| &*condition.message)
    }
}

impl Explanation<'_> {
    pub fn is_failure(&self) -> bool {
        self.exit_code != 0 || ["Err", "BackOff", "Invalid", "OOMKilled"].iter().any(|sign| self.reason.contains(sign))
    }
}

impl StoredPod<'_> {
    pub fn has_failed(&self) -> bool {
        let mut states = self.status.states().flat_map(|state| state.waiting.iter().chain(&state.terminated));
        self.status.phase == "Failed" || states.any(Explanation::is_failure)
    }

    pub fn pod(&self) -> Pod<'_> {
        Pod { metadata: Some(&self.metadata), spec: &self.spec }
    }

    pub fn has_ended(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }
}

impl Cluster {
    pub async fn pod_json(self, namespace: String, name: String) -> anyhow::Result<String> {
        // Both go into a URL, and anyone who reaches our port can choose them.
        ensure!(is_namespace(&namespace) && is_account_name(&name), "that is not the name of a pod");
        let request = Request::new(core::Pod::url_path(&(), Some(&namespace))).get(&name, &GetParams::default())?;
        Ok(self.client.request_text(request).await.map_err(ApiError::from)?)
    }

    /// Visits every such pod while holding one page.
    pub async fn each_pod(&self, matches: ListParams, mut visit: impl FnMut(&StoredPod<'_>)) -> anyhow::Result<()> {
        let read = |json: &[u8]| {
            let page: Page<StoredPod<'_>> = serde_json::from_slice(json)?;
            page.items.iter().for_each(&mut visit);
            Ok(page.metadata)
        };
        self.each_page::<core::Pod>(None, matches, read).await
    }
}
