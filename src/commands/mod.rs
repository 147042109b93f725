//! One file or folder for each subcommand, with its flags, its work and its printing.

mod certs;
mod check;
mod doctor;
mod explain;
mod export;
mod init;
mod main;
mod report;
mod scan;
mod serve;
mod shared;
mod status;
mod suspend;

pub use main::main;
