//! Rules and facts together: immutable, and cheap to share.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::allow_list::AllowLists;
use super::facts::{Accounts, Node, Nodes};
use crate::engine::policy::{ARCH_LABEL, OS_LABEL, Pool};
use crate::engine::rules::Rules;

/// A policy and the cluster that it is applied to.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub rules: Arc<Rules>,
    pub nodes: Arc<Nodes>,
    pub accounts: KnownAccounts,
    pub allow_lists: Arc<AllowLists>,
    /// The nodes by OS and architecture, so that asking for a platform that no node has costs nothing.
    pub platforms: Arc<[Platform]>,
    /// Each pool's nodes, so that a decision seldom walks the whole cluster.
    pub pool_nodes: Arc<[PoolNodes]>,
}

#[derive(Clone, Debug)]
pub enum KnownAccounts {
    /// The first sync has not finished.
    NotYet,
    Listed(Arc<Accounts>),
    /// There is no cluster to ask, and every account is taken to exist.
    Assumed,
}

/// The nodes of one OS and architecture. Either is empty where a node lacks the label.
#[derive(Debug)]
pub struct Platform {
    pub os: String,
    pub arch: String,
    pub nodes: Vec<Arc<Node>>,
}

#[derive(Debug)]
pub struct PoolNodes {
    pub labelled: Vec<Arc<Node>>,
    pub tainted: Vec<Arc<Node>>,
    /// Those that have a taint of the pool, and lack its label.
    pub only_tainted: Vec<Arc<Node>>,
}

impl PoolNodes {
    fn of(pool: &Pool, nodes: &Nodes) -> Self {
        let mut tainted: Vec<Arc<Node>> = nodes.iter().filter(|node| node.has_taint_of(pool)).cloned().collect();
        // Messages name the first one, and should not change from one replica to the next.
        tainted.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Self {
            labelled: nodes.iter().filter(|node| node.has_label_of(pool)).cloned().collect(),
            only_tainted: tainted.iter().filter(|node| !node.has_label_of(pool)).cloned().collect(),
            tainted,
        }
    }
}

impl Snapshot {
    pub fn new(rules: Arc<Rules>, nodes: Arc<Nodes>, accounts: KnownAccounts) -> Self {
        let pool_nodes = rules.policy.pools.iter().map(|pool| PoolNodes::of(pool, &nodes)).collect();
        let mut platforms = BTreeMap::<_, Vec<Arc<Node>>>::new();
        for node in nodes.iter() {
            let platform = [OS_LABEL, ARCH_LABEL].map(|key| node.label(key).unwrap_or_default());
            platforms.entry(platform).or_default().push(Arc::clone(node));
        }
        let platform = |([os, arch], nodes): ([&str; 2], _)| Platform { os: os.into(), arch: arch.into(), nodes };
        let platforms = platforms.into_iter().map(platform).collect();
        Self { pool_nodes, platforms, rules, nodes, accounts, allow_lists: Arc::default() }
    }

    pub fn with(&self, rules: Arc<Rules>, nodes: Arc<Nodes>) -> Self {
        Self { allow_lists: Arc::clone(&self.allow_lists), ..Self::new(rules, nodes, self.accounts.clone()) }
    }
}
