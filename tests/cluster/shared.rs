//! Control planes that tests take in turn. Starting one costs seconds of CPU, and resetting it next to none.
//!
//! A test that restarts its control plane, gives it other flags, fills it, or reads its metrics from zero starts its own.

use std::borrow::Borrow;
use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use serde_json::Value;

use crate::support::{Cluster, Contents, fixtures};

struct ControlPlane {
    cluster: Cluster,
    /// What its etcd held when it was new.
    pristine: Contents,
}

/// Control planes that no test has now.
type Idle = Mutex<Vec<ControlPlane>>;

/// Their processes and files go when the test program ends.
static PLAIN: Idle = Mutex::new(Vec::new());
static WITH_MUTATING_POLICIES: Idle = Mutex::new(Vec::new());

/// A control plane that goes back to the idle ones when the test ends.
pub struct Shared {
    /// Empty only once it has gone back.
    taken: Option<ControlPlane>,
    idle: &'static Idle,
}

/// With the fixtures' nodes and accounts, and the shipped manifests.
pub fn cluster() -> Shared {
    cluster_of(&fixtures::nodes())
}

pub fn cluster_of(nodes: &[Value]) -> Shared {
    fixtures::populated(empty(), nodes)
}

pub fn empty() -> Shared {
    take(&PLAIN, &[])
}

/// It takes Kubernetes 1.34 or later.
pub fn empty_with_mutating_policies() -> Shared {
    let cluster = take(&WITH_MUTATING_POLICIES, &Cluster::MUTATING_POLICY_FLAGS);
    cluster.wait_for_mutating_policies();
    cluster
}

fn take(idle: &'static Idle, api_server_flags: &[&str]) -> Shared {
    let used = idle.lock().unwrap().pop();
    let taken = match used {
        Some(mut used) => {
            used.cluster.reset(&used.pristine);
            used
        }
        None => {
            let cluster = Cluster::start(api_server_flags);
            let pristine = cluster.etcd.contents();
            ControlPlane { cluster, pristine }
        }
    };
    Shared { taken: Some(taken), idle }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.idle.lock().unwrap().extend(self.taken.take());
        }
    }
}

impl Deref for Shared {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.taken.as_ref().unwrap().cluster
    }
}

impl DerefMut for Shared {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.taken.as_mut().unwrap().cluster
    }
}

impl Borrow<Cluster> for Shared {
    fn borrow(&self) -> &Cluster {
        self
    }
}
