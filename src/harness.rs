//! The engine and the router with no cluster and no socket, for this repository's tests and benchmark.
//! It is not in the shipped binary, and may change in any release.

use std::io;
use std::sync::Arc;

use crate::cluster::facts::Facts;
use crate::cluster::{DEFAULT_NAME, Projection, today};
use crate::engine::admission;
pub use crate::engine::admission::Route;
use crate::engine::decide::{self, KnownAccounts, Snapshot};
use crate::engine::native::{backstop, filter};
use crate::engine::policy;
use crate::engine::rules::Rules;
use crate::server::telemetry::Telemetry;
use crate::server::{State, http};

pub struct Engine(Snapshot);

impl Engine {
    /// `nodes` and `accounts` are JSON arrays of Kubernetes objects.
    pub fn new(policy: &[u8], nodes: &str, accounts: &str) -> anyhow::Result<Self> {
        let rules = Rules::new(policy::parse(policy, "policy.yaml", DEFAULT_NAME)?.on_day(today()));
        Ok(Self(Snapshot::new(Arc::new(rules), facts(nodes)?, KnownAccounts::Listed(facts(accounts)?))))
    }

    pub fn with_namespaces(mut self, namespaces: &str) -> anyhow::Result<Self> {
        self.0.allow_lists = facts(namespaces)?;
        Ok(self)
    }

    /// Answers an AdmissionReview. `bound_pod` is the pod that a binding names.
    pub fn review(&self, route: Route, body: &[u8], bound_pod: Option<&[u8]>) -> anyhow::Result<Vec<u8>> {
        let request = admission::parse(body)?;
        Ok(admission::review(&decide::Engine::new(&self.0), route, &request, bound_pod).to_json(&request.uid))
    }

    /// The routes of both ports. `bound_pod` is what a binding's lookup finds.
    pub fn router(&self, bound_pod: Option<String>) -> io::Result<axum::Router> {
        let state = Arc::new(State::new(self.0.clone(), Telemetry::new(io::sink(), io::sink())?));
        let fetch =
            move || std::future::ready(bound_pod.clone().ok_or_else(|| anyhow::anyhow!("there is no such pod")));
        Ok(http::review_router(Arc::clone(&state), Box::new(move |_, _| Box::pin(fetch())))
            .merge(http::admin_router(state)))
    }

    /// Everything that the policy compiles to.
    pub fn cel(&self) -> String {
        let filters = filter::by_webhook(&self.0.rules);
        let [nodes, accounts] = backstop::Part::ALL.map(|part| backstop::compile(&self.0.rules, part));
        serde_json::json!({"filters": filters, "backstop": nodes, "accounts": accounts}).to_string()
    }
}

fn facts<F: Facts>(json: &str) -> serde_json::Result<Arc<F>> {
    let mut facts = Arc::default();
    for object in serde_json::from_str::<Vec<Projection>>(json)? {
        F::put(&mut facts, &object);
    }
    Ok(facts)
}
