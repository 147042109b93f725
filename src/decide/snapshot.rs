//! Rules and facts together: immutable, and cheap to share.

use std::sync::Arc;

use super::facts::{Accounts, Node, Nodes};
use crate::rules::Rules;

/// A policy and the cluster that it is applied to.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub rules: Arc<Rules>,
    pub nodes: Arc<Nodes>,
    pub accounts: KnownAccounts,
    /// By pool index, so that a decision never walks the whole cluster.
    tainted: Arc<[TaintedNodes]>,
}

#[derive(Clone, Debug)]
pub enum KnownAccounts {
    /// The first sync has not finished.
    NotYet,
    Listed(Arc<Accounts>),
    /// There is no cluster to ask, and every account is taken to exist.
    Assumed,
}

#[derive(Debug)]
pub struct TaintedNodes {
    pub all: Vec<Arc<Node>>,
    pub unlabelled: Vec<Arc<Node>>,
}

impl Snapshot {
    pub fn new(rules: Arc<Rules>, nodes: Arc<Nodes>, accounts: KnownAccounts) -> Self {
        let tainted = rules.policy.pools.iter().map(|pool| {
            let has_taint = |node: &&Arc<Node>| node.has_taint_of(pool);
            let mut all: Vec<Arc<Node>> = nodes.iter().filter(has_taint).cloned().collect();
            // Messages name the first one, and should not change from one replica to the next.
            all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            let lacks_label = |node: &&Arc<Node>| !node.has_label_of(pool);
            TaintedNodes { unlabelled: all.iter().filter(lacks_label).cloned().collect(), all }
        });
        Self { tainted: tainted.collect(), rules, nodes, accounts }
    }

    pub fn tainted(&self, pool_index: usize) -> &TaintedNodes {
        &self.tainted[pool_index]
    }
}
