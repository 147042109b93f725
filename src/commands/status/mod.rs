//! Why jobs are queueing.

mod command;
mod failures;
mod findings;
mod queue;
mod survey;
mod text;

pub use command::{Args, run};
pub use failures::recent_failures;
pub use findings::Job;
pub use queue::waiting_jobs;
pub use survey::Survey;
