//! What the engine knows of nodes and service accounts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use itertools::Itertools;

use super::scheduling::NODE_GROUP_LABELS;
use crate::engine::pod::HOSTNAME_LABEL;
use crate::engine::pod::resources::Resources;
use crate::engine::policy::{Label, Pool, Taint};

#[derive(Debug, PartialEq)]
pub struct Node {
    pub name: Arc<str>,
    /// Keys and values end to end. A map would take several times the memory on a large cluster.
    labels: Box<str>,
    /// Shortest key first. Keys often start alike, so a search that goes by length seldom has to compare them.
    spans: Box<[Span]>,
    pub taints: Box<[Taint]>,
    /// Empty until its kubelet has reported.
    pub allocatable: Resources,
}

/// Where one label is in [`Node::labels`].
#[derive(Debug, PartialEq)]
struct Span {
    start: u32,
    key_bytes: u16,
    value_bytes: u16,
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

impl Account {
    /// Every account in the cluster is kept, and anyone can pad one.
    pub const MAX_PULL_SECRETS: usize = 64;
    /// The annotation, and the spellings that Go takes for true.
    pub const LIMITS_SECRETS: (&str, [&str; 6]) =
        ("kubernetes.io/enforce-mountable-secrets", ["1", "t", "T", "true", "TRUE", "True"]);
}

impl Node {
    /// The taint of a cordoned node.
    pub const CORDON: &str = "node.kubernetes.io/unschedulable";

    pub fn new(name: &str, labels: &BTreeMap<String, String>, taints: Box<[Taint]>) -> Self {
        let mut text = String::new();
        let mut spans = Vec::with_capacity(labels.len());
        for (key, value) in labels.iter().sorted_by_key(|(key, _)| key.len()) {
            spans.push(Span { start: text.len() as u32, key_bytes: key.len() as u16, value_bytes: value.len() as u16 });
            text.extend([&**key, value]);
        }
        Self { name: name.into(), labels: text.into(), spans: spans.into(), taints, allocatable: Resources::default() }
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.spans.iter().map(|span| self.entry(span))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let order = |span: &Span| usize::from(span.key_bytes).cmp(&key.len()).then_with(|| self.entry(span).0.cmp(key));
        Some(self.entry(&self.spans[self.spans.binary_search_by(order).ok()?]).1)
    }

    fn entry(&self, span: &Span) -> (&str, &str) {
        let (key, rest) = self.labels[span.start as usize..].split_at(span.key_bytes.into());
        (key, &rest[..span.value_bytes.into()])
    }

    pub fn has(&self, label: &Label) -> bool {
        self.label(&label.key) == Some(&label.value)
    }

    pub fn is_in(&self, pool: &Pool) -> bool {
        self.has_taint_of(pool) || self.has_label_of(pool)
    }

    /// Whether something else makes it, from a template.
    pub fn is_in_a_group(&self) -> bool {
        NODE_GROUP_LABELS.iter().any(|key| self.label(key).is_some())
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

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Node>> + Clone {
        self.by_name.values()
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

    /// Each account's namespace and name.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(namespace, accounts)| accounts.keys().map(move |name| (&**namespace, &**name)))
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
