//! The harness that the tests, the demo and the benchmark share: a real control plane on loopback, the
//! real server beside it, and the pods to send them.

// Each of its users needs a different part.
#![allow(dead_code, unused_imports)]

mod api;
mod chart;
mod cluster;
mod command;
mod etcd;
pub mod fixtures;
mod link;
mod process;
mod server;
mod service;
mod wire;

pub use api::{Answer, Api, Requester, metric};
pub use cluster::{Cluster, shipped_objects, shipped_policy};
pub use command::{Ran, run_in};
pub use etcd::Contents;
pub use link::Link;
pub use process::{
    Process, Scratch, binary, eventually, free_port, released, repository, tool, wait_for, wait_up_to,
    within_five_seconds,
};
pub use server::{Mount, Server};
pub use service::Service;
pub use wire::{Tls, post};
