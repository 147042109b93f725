//! Files as people keep them in Git: folders, kustomizations, Helm releases inside their wrappers, and Go templates.

pub mod folder;
mod kustomize;
mod policy;
mod read;
mod release;
pub mod template;

pub use kustomize::Kustomizations;
pub use policy::{load_policy, load_with_text, read_policy};
pub use read::read;
pub use release::{Document, Release, releases};
