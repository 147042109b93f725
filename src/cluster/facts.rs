//! The engine's nodes, service accounts and namespaces: read once, or kept current.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use kube::api::ApiResource;
use kube::runtime::watcher::{Config, Event};
use kube::{Resource, ResourceExt};

use super::client::Cluster;
use super::follow::follow;
use super::projection::Projection;
use super::retry::Retry;
use crate::decide::{Account, Accounts, AllowLists, KnownAccounts, Node, Nodes, Snapshot};
use crate::pod::ALLOW_LIST_ANNOTATION;
use crate::policy::{Effect, Policy, Taint};
use crate::rules::Rules;
use crate::server::State;

/// A watch is renewed this often, which is how a dead connection shows.
const WATCH_SECONDS: u32 = 5;

/// A set of facts that is built from one kind of object.
pub trait Facts: Clone + Default + 'static {
    type Source: Resource<DynamicType = ()>;
    const TASK: &'static str;
    /// A page is held whole, and whoever may write an object can pad it to megabytes.
    const PAGE_SIZE: u32;

    /// Applies a change in place, and says whether anything that we read changed.
    fn put(this: &mut Arc<Self>, object: &Projection) -> bool;
    fn delete(&mut self, object: &Projection);
    fn added_to(self: Arc<Self>, old: &Snapshot) -> Snapshot;
}

impl Facts for Nodes {
    type Source = core::Node;
    const TASK: &'static str = "nodes";
    const PAGE_SIZE: u32 = 100;

    fn put(this: &mut Arc<Self>, object: &Projection) -> bool {
        let taints = object.spec.taints.iter().filter_map(|taint| {
            let effect = Effect::parse(&taint.effect).ok()?;
            Some(Taint { key: taint.key.clone(), value: taint.value.clone().unwrap_or_default(), effect })
        });
        let node = Node::new(&object.name_any(), object.labels(), taints.collect());
        let changed = this.named(&node.name) != Some(&node);
        if changed {
            Arc::make_mut(this).insert(node);
        }
        changed
    }

    fn delete(&mut self, object: &Projection) {
        self.remove(&object.name_any());
    }

    fn added_to(self: Arc<Self>, old: &Snapshot) -> Snapshot {
        old.with(Arc::clone(&old.rules), self)
    }
}

impl Facts for Accounts {
    type Source = core::ServiceAccount;
    const TASK: &'static str = "accounts";
    const PAGE_SIZE: u32 = 5;

    fn put(this: &mut Arc<Self>, object: &Projection) -> bool {
        let (name, namespace) = (&object.name_any(), &object.namespace().unwrap_or_default());
        let (limit, spellings) = Account::LIMITS_SECRETS;
        let secrets = object.image_pull_secrets.iter().map(|secret| &secret.name).filter(|name| !name.is_empty());
        let account = Account {
            pull_secrets: secrets.take(Account::MAX_PULL_SECRETS).cloned().collect(),
            withholds_token: object.automount_service_account_token == Some(false),
            limits_secrets: object.annotations().get(limit).is_some_and(|value| spellings.contains(&value.as_str())),
        };
        let changed = this.get(namespace, name) != Some(&account);
        if changed {
            Arc::make_mut(this).insert(namespace, name, account);
        }
        changed
    }

    fn delete(&mut self, object: &Projection) {
        self.remove(&object.namespace().unwrap_or_default(), &object.name_any());
    }

    fn added_to(self: Arc<Self>, old: &Snapshot) -> Snapshot {
        Snapshot { accounts: KnownAccounts::Listed(self), ..old.clone() }
    }
}

impl Facts for AllowLists {
    type Source = core::Namespace;
    const TASK: &'static str = "namespaces";
    const PAGE_SIZE: u32 = 8;

    fn put(this: &mut Arc<Self>, object: &Projection) -> bool {
        Arc::make_mut(this).set(&object.name_any(), object.annotations().get(ALLOW_LIST_ANNOTATION).map(String::as_str))
    }

    fn delete(&mut self, object: &Projection) {
        self.set(&object.name_any(), None);
    }

    fn added_to(self: Arc<Self>, old: &Snapshot) -> Snapshot {
        Snapshot { allow_lists: self, ..old.clone() }
    }
}

pub async fn watch<F: Facts>(cluster: &Cluster, state: &State) {
    // A new list is built aside, and the old facts serve until it is whole.
    let (mut facts, mut is_listing) = (Arc::<F>::default(), true);
    let apply = |news: Vec<Event<Projection>>| {
        let mut has_changed = false;
        for event in news {
            match event {
                Event::Init => (facts, is_listing) = (Arc::default(), true),
                Event::InitApply(object) | Event::Apply(object) => has_changed |= F::put(&mut facts, &object),
                Event::InitDone => (has_changed, is_listing) = (true, false),
                Event::Delete(object) => {
                    Arc::make_mut(&mut facts).delete(&object);
                    has_changed = true;
                }
            }
        }
        if !is_listing {
            if has_changed {
                state.update(|old| Arc::clone(&facts).added_to(old));
            }
            state.confirm(F::TASK);
        }
    };
    let config = Config::default().timeout(WATCH_SECONDS).page_size(F::PAGE_SIZE);
    follow(cluster, ApiResource::erase::<F::Source>(&()), None, config, Retry::new(state, F::TASK), apply).await;
}

/// Reads the facts once.
pub async fn list<F: Facts>(cluster: &Cluster) -> anyhow::Result<Arc<F>> {
    let mut facts = Arc::default();
    cluster.each::<F::Source, Projection>(|object| _ = F::put(&mut facts, &object)).await?;
    Ok(facts)
}

/// The cluster as the engine would see it now. The right to list namespaces is optional.
pub async fn snapshot(cluster: &Cluster, policy: Policy) -> anyhow::Result<Snapshot> {
    let accounts = KnownAccounts::Listed(list(cluster).await?);
    with_accounts(cluster, policy, accounts).await
}

/// A snapshot for a command that does not need the right to list accounts.
pub async fn with_accounts(cluster: &Cluster, policy: Policy, accounts: KnownAccounts) -> anyhow::Result<Snapshot> {
    let mut snapshot = Snapshot::new(Arc::new(Rules::new(policy)), list(cluster).await?, accounts);
    snapshot.allow_lists = list(cluster).await.unwrap_or_default();
    Ok(snapshot)
}
