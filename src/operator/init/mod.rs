//! Drafts a policy from what the runners and the nodes already say.

mod draft;
mod helpers;
mod marks;
mod render;
mod sources;

pub use sources::{from_cluster, from_files};
