//! What the engine knows of the cluster: an immutable snapshot, cheap to share.

use std::collections::HashMap;
use std::sync::Arc;

use crate::policy::{Label, Policy, Pool, Taint};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

#[derive(Debug, PartialEq)]
pub struct Node {
    pub name: Arc<str>,
    /// One `key=value` a line. A map would take several times the memory on a large cluster.
    labels: Box<str>,
    pub taints: Box<[Taint]>,
}

#[derive(Clone, Debug, Default)]
pub struct Nodes {
    by_name: HashMap<Arc<str>, Arc<Node>>,
    /// Only the nodes whose hostname label differs from their name.
    by_hostname: HashMap<Arc<str>, Arc<Node>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub pull_secrets: Box<[String]>,
    pub withholds_token: bool,
    /// The API server refuses such an account's pods if they use a Secret that it does not list.
    pub limits_secrets: bool,
}

/// Accounts by namespace, then name. A change copies one namespace's map, not all of them.
#[derive(Clone, Debug, Default)]
pub struct Accounts(HashMap<Arc<str>, Arc<HashMap<Box<str>, Account>>>);

/// A policy and the cluster that it is applied to.
#[derive(Clone, Debug)]
pub struct Gate {
    pub policy: Arc<Policy>,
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

impl Node {
    pub fn new<'a>(name: &str, labels: impl Iterator<Item = (&'a str, &'a str)>, taints: Box<[Taint]>) -> Self {
        let labels: String = labels.flat_map(|(key, value)| [key, "=", value, "\n"]).collect();
        Self { name: name.into(), labels: labels.into(), taints }
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.lines().filter_map(|line| line.split_once('='))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn has(&self, label: &Label) -> bool {
        self.label(&label.key) == Some(&label.value)
    }

    pub fn has_taint_of(&self, pool: &Pool) -> bool {
        self.taints.iter().any(|taint| pool.taints.contains(taint))
    }

    pub fn has_label_of(&self, pool: &Pool) -> bool {
        pool.label.as_ref().is_some_and(|label| self.has(label))
    }
}

impl Nodes {
    pub fn named(&self, name: &str) -> Option<&Node> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    pub fn with_hostname(&self, hostname: &str) -> Option<&Node> {
        self.by_hostname.get(hostname).map(Arc::as_ref).or_else(|| self.named(hostname))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.by_name.values().map(Arc::as_ref)
    }

    pub fn insert(&mut self, node: Node) {
        self.remove(&node.name);
        let node = Arc::new(node);
        if let Some(hostname) = node.label(HOSTNAME_LABEL).filter(|hostname| *hostname != &*node.name) {
            self.by_hostname.insert(hostname.into(), Arc::clone(&node));
        }
        self.by_name.insert(Arc::clone(&node.name), node);
    }

    pub fn remove(&mut self, name: &str) {
        let Some(node) = self.by_name.remove(name) else { return };
        // A replacement node may have taken the hostname already.
        if let Some(hostname) = node.label(HOSTNAME_LABEL)
            && self.by_hostname.get(hostname).is_some_and(|holder| Arc::ptr_eq(holder, &node))
        {
            self.by_hostname.remove(hostname);
        }
    }
}

impl Accounts {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&Account> {
        self.0.get(namespace)?.get(name)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(Arc::as_ref)
    }

    pub fn insert(&mut self, namespace: &str, name: &str, account: Account) {
        Arc::make_mut(self.0.entry(namespace.into()).or_default()).insert(name.into(), account);
    }

    pub fn remove(&mut self, namespace: &str, name: &str) {
        let Some(accounts) = self.0.get_mut(namespace) else { return };
        Arc::make_mut(accounts).remove(name);
        if accounts.is_empty() {
            self.0.remove(namespace);
        }
    }
}

impl Gate {
    pub fn new(policy: Arc<Policy>, nodes: Arc<Nodes>, accounts: KnownAccounts) -> Self {
        let tainted = policy.pools.iter().map(|pool| {
            let has_taint = |node: &&Arc<Node>| node.has_taint_of(pool);
            let mut all: Vec<Arc<Node>> = nodes.by_name.values().filter(has_taint).cloned().collect();
            // Messages name the first one, and should not change from one replica to the next.
            all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            let lacks_label = |node: &&Arc<Node>| !node.has_label_of(pool);
            TaintedNodes { unlabelled: all.iter().filter(lacks_label).cloned().collect(), all }
        });
        Self { tainted: tainted.collect(), policy, nodes, accounts }
    }

    pub fn tainted(&self, pool_index: usize) -> &TaintedNodes {
        &self.tainted[pool_index]
    }
}
