//! Why a job failed or waits. One table of causes serves logs, pods, Events, `status`, `doctor` and the docs.

mod cause;
mod diagnosis;
pub mod events;
mod facts;
mod lines;
pub mod log;
pub mod pod;
mod reasoning;
pub mod waiting;

pub use cause::{Cause, Source};
pub use diagnosis::{Diagnosis, diagnose_text};
pub use facts::Facts;
pub use lines::Line;

/// Unicode's word characters would make each compiled pattern a hundred times larger.
fn pattern(text: &str) -> regex::Regex {
    regex::Regex::new(&text.replace(r"\w", "[0-9A-Za-z_]").replace(r"\b", r"(?-u:\b)")).expect("it is constant")
}
