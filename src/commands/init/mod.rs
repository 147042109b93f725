//! Drafts a policy from what the runners and the nodes already say.

mod command;
mod draft;
mod helpers;
mod marks;
mod render;
mod sources;

pub use command::{Args, run};
