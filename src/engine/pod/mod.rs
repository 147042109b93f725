//! The few fields that we read of a pod, a workload or a binding.

pub mod baseline;
pub mod gitlab;
mod json;
pub mod native_record;
mod outline;
mod owned;
mod placement;
pub mod resources;
pub mod stored;
mod view;

pub(crate) use json::views;
pub use json::{List, MAX_ENTRIES, Text, parse_bounded};
pub use outline::outline;
pub use owned::OwnedPod;
pub use placement::{ALLOW_LIST_ANNOTATION, HOSTNAME_LABEL, Requirement, Term, Toleration};
pub use view::{
    APPLICATION_LABELS, CONFINED_LABEL, CROWD, MAX_ANNOTATION_BYTES, MAX_JOB_ANNOTATION_BYTES, MAX_JOB_ENTRIES, Object,
    POOL_LABEL, Pod, Spec, TOKEN_PATH, TOKEN_VOLUME,
};
