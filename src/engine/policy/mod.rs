//! The policy: its file format, checked once into values that can only yield valid pods.

mod check;
mod error;
mod extras;
mod file;
mod model;
mod overlap;
mod shadowing;
mod syntax;
mod values;

pub use check::{check, parse};
pub use error::Problem;
pub use file::{DEFAULT, MAX_BYTES, schema};
pub use model::{
    ARCH_LABEL, ARCH_LABELS, ARCHITECTURES, Backstop, Confine, Exception, Mode, OS_LABEL, OS_LABELS, Placement, Policy,
    Pool, Runner,
};
pub use syntax::{Effect, Label, Pattern, Taint, is_account_name, is_namespace};
