//! The rules as CEL for the API server: the filters that keep bystanders from calling the webhook, the
//! backstop that keeps rejecting without it, and the mutating policies that keep injecting.
//!
//! None knows the nodes, so each errs to its safe side: a filter lets through whatever the engine might
//! act on, and the others do only what the engine surely would.

mod account;
pub mod backstop;
pub mod export;
pub mod filter;
pub mod limits;
pub mod mutating;
mod patch;
pub mod plan;
