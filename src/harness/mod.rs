//! The engine and the router with no cluster and no socket, for this repository's tests and benchmark.
//! It is not in the shipped binary, and may change in any release.

mod engine;

pub use engine::Engine;

pub use crate::admission::Route;
