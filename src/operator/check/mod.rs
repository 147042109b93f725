//! The server's engine on files, with no cluster.

mod documents;
mod judge;
mod report;
mod request;

pub use judge::Verdict;
pub use report::{Report, check};
pub use request::Defaults;
