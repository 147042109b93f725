//! A pod as the API server stores it, with its status.

use super::json::{List, Text, views};
use super::view::{Metadata, Pod, Spec};

views! {
    pub struct StoredPod<'a> {
        pub metadata: Metadata<'a>,
        pub spec: Spec<'a>,
        pub status: Status<'a>,
    }

    pub struct Status<'a> {
        pub phase: Text<'a>,
        pub reason: Text<'a>,
        pub start_time: Text<'a>,
        pub conditions: List<Explanation<'a>>,
        pub message: Text<'a>,
        pub init_container_statuses: List<ContainerStatus<'a>>,
        pub container_statuses: List<ContainerStatus<'a>>,
    }

    pub struct ContainerStatus<'a> {
        pub name: Text<'a>,
        pub state: ContainerState<'a>,
        pub last_state: ContainerState<'a>,
    }

    pub struct ContainerState<'a> {
        pub waiting: Option<Explanation<'a>>,
        pub running: Option<Explanation<'a>>,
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
        pub started_at: Text<'a>,
        pub finished_at: Text<'a>,
        pub last_transition_time: Text<'a>,
    }
}

/// Seconds since 1970, of a time as Kubernetes writes it.
pub fn seconds(time: &str) -> Option<u64> {
    time.parse::<jiff::Timestamp>().ok()?.as_second().try_into().ok()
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

    pub fn created(&self) -> u64 {
        seconds(&self.metadata.creation_timestamp).unwrap_or_default()
    }

    pub fn is_being_deleted(&self) -> bool {
        !self.metadata.deletion_timestamp.is_empty()
    }

    pub fn has_ended(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }
}
