//! The engine with no cluster and no socket, for this repository's tests and benchmark.
//! It is not part of the public interface, and may change in any release.

use std::sync::Arc;

use crate::admission::{self, Request};
use crate::cluster::DEFAULT_NAME;
use crate::cluster::facts::{Projection, from_objects};
use crate::decide::{Gate, KnownAccounts};
use crate::policy::Policy;

pub use crate::admission::Route;

pub struct Engine(Gate);

impl Engine {
    /// `nodes` and `accounts` are JSON arrays of Kubernetes objects.
    pub fn new(policy: &[u8], nodes: &str, accounts: &str) -> anyhow::Result<Self> {
        let policy = Policy::parse(policy, "policy.yaml", DEFAULT_NAME)?;
        let objects = |json: &str| serde_json::from_str::<Vec<Projection>>(json);
        let accounts = KnownAccounts::Listed(from_objects(&objects(accounts)?));
        Ok(Self(Gate::new(Arc::new(policy), from_objects(&objects(nodes)?), accounts)))
    }

    /// Answers an AdmissionReview. `bound_pod` is the pod that a binding names.
    pub fn review(&self, route: Route, body: &[u8], bound_pod: Option<&[u8]>) -> anyhow::Result<Vec<u8>> {
        let mut body = body.to_vec();
        let request = Request::parse(&mut body)?;
        Ok(admission::review(&self.0, route, &request, bound_pod).to_json(&request.uid))
    }

    /// Everything that the policy compiles to.
    pub fn cel(&self) -> String {
        let filters = ["inject", "guard", "bindings", "workloads"]
            .map(|webhook| crate::cel::filter::for_webhook(webhook, &self.0.policy));
        serde_json::json!({"filters": filters, "backstop": crate::cel::backstop::compile(&self.0.policy)}).to_string()
    }
}
