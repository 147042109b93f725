//! What to do with a pod. Nothing here has async, a clock, logging or I/O.

// Each module uses only those above it.
pub mod text;

pub mod policy;

pub mod pod;

pub mod rules;

pub mod decide;

pub mod native;

pub mod admission;

pub mod waiting;
