//! The rules as CEL for the API server: the filters that keep bystanders from calling the webhook, and
//! the backstop that keeps rejecting without it.
//!
//! Neither knows the nodes, so each errs to its safe side: a filter lets through whatever the engine might
//! act on, and the backstop rejects only what the engine surely would.

pub mod backstop;
pub mod filter;
pub mod limits;
