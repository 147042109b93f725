//! The two listeners: reviews over TLS, and probes and metrics in plain HTTP.

mod admin;
mod body;
mod connections;
mod listener;
mod reviews;

pub use admin::router as admin_router;
pub use listener::{Address, Listener, tls_acceptor};
pub use reviews::{FetchPod, router as review_router};
