//! Why a job's pod failed, from its status or its Events.

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;

use crate::cluster::pods::StoredPod;
use crate::decide::Nodes;
use crate::pod::gitlab;
use crate::policy::ARCH_LABEL;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    CannotUnpack,
    WrongArchitecture,
    CannotPull,
    OutOfMemory,
    Evicted,
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub involved_object: core::ObjectReference,
    pub source: core::EventSource,
    pub reporting_instance: String,
    pub reason: String,
    pub message: String,
    pub last_timestamp: Option<String>,
}

impl Cause {
    /// `None` if the pod has not failed.
    pub fn of_pod(stored: &StoredPod<'_>, nodes: &Nodes) -> Option<Self> {
        let status = &stored.status;
        let explanations = || status.states().flat_map(|state| state.waiting.iter().chain(&state.terminated));
        let texts =
            explanations().flat_map(|each| [&each.message, &each.reason]).chain([&status.message, &status.reason]);
        let is_failure = |reason: &str| reason.contains("Err") || reason.ends_with("BackOff");
        let has_failed =
            status.phase == "Failed" || explanations().any(|each| each.exit_code != 0 || is_failure(&each.reason));
        // containerd puts "exec format error" only in the container's log, but the mismatch itself is plain to see.
        let is_mismatch = mismatch(stored, nodes).is_some();
        texts.filter_map(|text| Self::named_in(text)).min().or(has_failed.then_some(if is_mismatch {
            Self::WrongArchitecture
        } else {
            Self::Other
        }))
    }

    pub fn of_event(event: &Event) -> Option<Self> {
        Self::named_in(&event.message).or(Self::named_in(&event.reason))
    }

    pub fn named_in(text: &str) -> Option<Self> {
        let signs = [
            ("unpigz", Self::CannotUnpack),
            ("exec format error", Self::WrongArchitecture),
            ("ErrImagePull", Self::CannotPull),
            ("ImagePullBackOff", Self::CannotPull),
            ("OOMKilled", Self::OutOfMemory),
            ("Evicted", Self::Evicted),
        ];
        signs.into_iter().find(|(sign, _)| text.contains(sign)).map(|(_, cause)| cause)
    }

    /// It follows "failed on node N".
    pub fn clause(self) -> &'static str {
        match self {
            Self::CannotUnpack => ", which cannot unpack images (fork/exec /usr/bin/unpigz: no such file or directory)",
            Self::WrongArchitecture => {
                " with an image, usually the helper, of another architecture (exec format error)"
            }
            Self::CannotPull => " on an image that could not be pulled",
            Self::OutOfMemory => " for lack of memory (OOMKilled)",
            Self::Evicted => " by eviction",
            Self::Other => " for other reasons",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::CannotUnpack => "Install pigz on the node, or keep jobs off it with jobs.nodeSelector.",
            Self::WrongArchitecture => {
                "Set jobs.arch so that jobs follow their helper, or set the runner's helper_image to this node's \
                 architecture."
            }
            Self::CannotPull => "Check the image's name, and the pull secrets of the job's account.",
            Self::OutOfMemory => "Raise the runner's memory_limit, or helper_memory_limit.",
            Self::Evicted => "Request the memory and disk that jobs use. Against an autoscaler, see jobs.annotations.",
            Self::Other => "See `kubectl describe pod`. Many on one node point to the node.",
        }
    }
}

/// The architectures of a job's helper and of its node, if the one cannot run on the other.
pub fn mismatch<'n>(stored: &StoredPod<'_>, nodes: &'n Nodes) -> Option<(&'static str, &'n str)> {
    let (helper, node) = (gitlab::helper_arch(stored.pod())?, nodes.named(&stored.spec.node_name)?.label(ARCH_LABEL)?);
    (!gitlab::hosts_of(&helper).contains(&node)).then_some((helper, node))
}
