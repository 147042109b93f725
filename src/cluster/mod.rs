//! The API server's client, and what is read through it.

mod access;
mod client;
mod clock;
mod error;
pub mod facts;
pub mod installed;
mod kubeconfig;
mod paging;
mod pods;
pub mod policies;
mod projection;
pub mod registration;
pub mod scan;

pub use client::{Cluster, DEFAULT_NAME, Installation, within};
pub use clock::{today, unix_seconds};
pub use error::ApiError;
pub use kubeconfig::NoCluster;
pub use projection::Projection;
