//! Files as people keep them in Git: folders, Helm releases inside their wrappers, and Go templates.

pub mod folder;
mod policy;
mod release;
pub mod template;

pub use policy::load_policy;
pub use release::{Document, Release, releases};
