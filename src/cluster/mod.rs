//! Reads the cluster.

mod access;
mod client;
mod clock;
mod error;
pub mod facts;
pub mod follow;
pub mod installed;
mod paging;
pub mod pods;
pub mod policies;
mod projection;
pub mod registration;
mod retry;
pub mod scan;

pub use client::{Cluster, DEFAULT_NAME, Installation};
pub use clock::{today, unix_seconds};
pub use error::ApiError;
pub use projection::Projection;
pub use retry::{Retry, WriteBackoff, within};
