//! A checklist, with a remedy for each failure.

mod checklist;
mod command;
mod daemon_sets;
mod drift;
mod escapes;
mod failed_jobs;
mod installation;
mod item;
mod native;
mod neighbours;
mod pools;
mod replicas;
mod rights;
mod runners;
mod suspension;
mod trial;

pub use command::{Args, run};
