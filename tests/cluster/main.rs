//! Tests against a real API server. Each starts its own.

#[path = "../cases/mod.rs"]
mod cases;
#[path = "../support/mod.rs"]
mod support;

mod named_cases;
