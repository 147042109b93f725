//! `runner-gate check`: the server's engine on files, with no cluster.

mod command;
mod documents;
mod inputs;
mod request;
mod runners;

pub use command::{Args, run};
