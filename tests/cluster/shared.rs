//! Control planes that tests take in turn. Starting one costs seconds of CPU, and resetting it next to none.
//!
//! A test that restarts its control plane, gives it flags, fills it, or reads its metrics from zero starts its own.

use std::borrow::Borrow;
use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use serde_json::Value;

use crate::support::{Cluster, Contents, fixtures};

/// Their processes and files go when the test program ends.
static IDLE: Mutex<Vec<(Cluster, Contents)>> = Mutex::new(Vec::new());

/// A control plane, and what its etcd held when it was new.
pub struct Shared(Option<(Cluster, Contents)>);

/// With the fixtures' nodes and accounts, and the shipped manifests.
pub fn cluster() -> Shared {
    cluster_of(&fixtures::nodes())
}

pub fn cluster_of(nodes: &[Value]) -> Shared {
    fixtures::populated(empty(), nodes)
}

pub fn empty() -> Shared {
    let idle = IDLE.lock().unwrap().pop();
    Shared(Some(match idle {
        Some((mut cluster, pristine)) => {
            cluster.reset(&pristine);
            (cluster, pristine)
        }
        None => {
            let cluster = Cluster::start(&[]);
            let pristine = cluster.etcd.contents();
            (cluster, pristine)
        }
    }))
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            IDLE.lock().unwrap().extend(self.0.take());
        }
    }
}

impl Deref for Shared {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0.as_ref().unwrap().0
    }
}

impl DerefMut for Shared {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.0.as_mut().unwrap().0
    }
}

impl Borrow<Cluster> for Shared {
    fn borrow(&self) -> &Cluster {
        self
    }
}
