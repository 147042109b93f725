//! The subcommands, and the process's exit.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::shared::options::InstallationArgs;
use super::shared::output::{self, Exit};
use super::{certs, check, doctor, explain, export, init, report, scan, serve, status, suspend};
use crate::engine::policy;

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
    /// Print a policy in audit mode for the runners that a cluster or a file describes
    Init(init::Args),
    /// Show what the policy does to pods and workloads in files, with no cluster
    Check(check::Args),
    /// List strays on dedicated nodes, and job pods that were not injected
    Scan(scan::Args),
    /// Say whether it is safe to enforce, from what the server has seen
    Report(report::Args),
    /// Examine the installation, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Show each pool's queue, why its jobs wait, and the pods that no runner owns
    Status(status::Args),
    /// Say why a job failed or waits, from its pod, its URL or its log
    Explain(explain::Args),
    /// Stop rejecting, or stop everything, within seconds and without deleting anything
    Suspend(suspend::Args),
    /// Undo `suspend`
    Resume(InstallationArgs),
    /// Print the policy as admission policies that need no server
    Export(export::Args),
    /// Make a CA and a serving certificate, to use instead of the self-issued ones
    Certs(certs::Args),
    /// Print the policy's JSON Schema, for editors
    Schema,
    /// Print shell completions
    #[command(alias = "completion")]
    Completions { shell: clap_complete::Shell },
}

/// Runs the `runner-gate` command with the process's arguments.
pub fn main() -> ExitCode {
    let exit = run(Cli::parse().command).unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough needs no complaint.
        if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
        }
        Exit::CouldNotRun
    });
    ExitCode::from(exit as u8)
}

fn run(command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Serve(args) => block_on(serve::run(*args)),
        Command::Init(args) => block_on(init::run(args)),
        Command::Check(args) => check::run(&args),
        Command::Scan(args) => block_on(scan::run(args)),
        Command::Report(args) => block_on(report::run(args)),
        Command::Doctor(args) => block_on(doctor::run(args)),
        Command::Status(args) => block_on(status::run(args)),
        Command::Explain(args) => block_on(explain::run(args)),
        Command::Suspend(args) => block_on(suspend::run(args.locator, Some(args.what))),
        Command::Resume(locator) => block_on(suspend::run(locator, None)),
        Command::Export(args) => block_on(export::run(args)),
        Command::Certs(args) => certs::run(args),
        Command::Schema => Ok(output::print_json(&policy::schema()).map(|()| Exit::Fine)?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "runner-gate", &mut script);
            Ok(std::io::stdout().write_all(&script).map(|()| Exit::Fine)?)
        }
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<Exit>>) -> anyhow::Result<Exit> {
    // One worker answers more reviews than an API server can send, and a second makes each cost a third more.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}
