//! Tests against a real API server.

#[path = "../cases/mod.rs"]
mod cases;
#[path = "../support/mod.rs"]
mod support;

mod adoption;
mod alerts;
mod backstop;
mod baseline;
mod certificates;
mod confinement;
mod coverage;
mod differential;
mod doctor;
mod edits;
mod escapes;
mod expiry;
mod explain;
mod filters;
mod job_authors;
mod job_events;
mod kubeconfigs;
mod ledger;
mod lifecycle;
mod limits;
mod named_cases;
mod native;
mod native_differential;
mod outages;
mod pages;
mod reapply;
mod report;
mod reporting;
mod server_account;
mod setups;
mod shared;
mod stale_rules;
mod status;
mod steady;
mod stepping_back;
mod stranding;
mod upgrade;
mod verdict;
mod waiting;
