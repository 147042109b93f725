//! Serving certificates: issuing them, reading them, and when to replace one.

mod issue;
mod pem;
pub mod rotation;

pub use issue::issue;
pub use pem::{Bundle, Pair};
