//! One file for each part of the benchmark. Each starts what it measures, so it can run alone.

pub mod api_server;
pub mod check;
pub mod costly_pods;
pub mod endurance;
pub mod explain;
pub mod injection;
pub mod large_cluster;
pub mod large_review;
pub mod native;
pub mod report;
pub mod scan;
pub mod status;
