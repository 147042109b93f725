//! A review in, an answer out. Nothing that goes wrong here can reject a pod.

mod built_in;
mod outcome;
mod patch;
mod request;
mod response;
mod review;

pub use built_in::BuiltIn;
pub use outcome::{Fault, Outcome, ReviewResult, Route};
pub use patch::build as build_patch;
pub use request::{Malformed, Request};
pub use review::{PROBE_LABEL, parse, pod_to_fetch, review};
