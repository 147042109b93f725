//! The command line: one file for each subcommand.

mod certs;
mod options;
mod serve;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Puts CI job pods on their nodes, and keeps other pods off them
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 fine, 1 findings, 2 could not run.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the webhook
    Serve(Box<serve::Args>),
    /// Make a CA and a serving certificate, to use instead of the self-issued ones
    Certs(certs::Args),
}

#[derive(Clone, Copy)]
enum Exit {
    Fine = 0,
    Findings = 1,
    CouldNotRun = 2,
}

/// Runs the `runner-gate` command with the process's arguments.
pub fn main() -> ExitCode {
    let exit = run(Cli::parse().command).unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough needs no complaint.
        if !error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
        }
        Exit::CouldNotRun
    });
    ExitCode::from(exit as u8)
}

fn run(command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Serve(args) => block_on(serve::run(*args)),
        Command::Certs(args) => certs::run(args),
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<Exit>>) -> anyhow::Result<Exit> {
    // Two threads answer more reviews than an API server can send, however many cores the node has.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}
