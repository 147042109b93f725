//! The engine's nodes, service accounts and namespaces.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::client::Cluster;
use super::projection::Projection;
use crate::engine::admission::BuiltIn;
use crate::engine::decide::{Account, Accounts, AllowLists, KnownAccounts, Node, Nodes, Snapshot};
use crate::engine::pod::ALLOW_LIST_ANNOTATION;
use crate::engine::policy::{Effect, Policy, Taint};
use crate::engine::rules::Rules;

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
        let mut taints: Vec<Taint> = taints.collect();
        // The scheduler acts on a cordon at once, before a controller has made a taint of it.
        let cordon = Taint { key: Node::CORDON.into(), value: String::new(), effect: Effect::NoSchedule };
        if object.spec.unschedulable && !taints.contains(&cordon) {
            taints.push(cordon);
        }
        let mut node = Node::new(&object.name_any(), object.labels(), taints.into());
        node.allocatable = object.status.allocatable.clone();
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

/// What the API server adds to pods. The right to list namespaces is optional.
pub async fn built_in(cluster: &Cluster) -> anyhow::Result<BuiltIn> {
    let mut built_in = BuiltIn::default();
    cluster.each::<RuntimeClass, Value>(|class| built_in.add_runtime_class(&class)).await?;
    let learn = |namespace: Projection| built_in.add_namespace(&namespace.name_any(), &json!(namespace.annotations()));
    let _ = cluster.each::<core::Namespace, Projection>(learn).await;
    Ok(built_in)
}
