//! Flags and printing: one file for each subcommand.

mod certs;
mod check;
mod command;
mod doctor;
mod explain;
mod export;
mod init;
mod options;
mod output;
mod report;
mod scan;
mod serve;
mod suspend;

pub use command::main;
