//! Keeps the engine's nodes and service accounts current, from watches.
//!
//! Objects are read straight into small projections. That bounds memory, and no field that we skip
//! (such as deeply nested `managedFields` on someone's account) can break the list.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::Resource;
use kube::api::{ListParams, ObjectMeta};
use kube::runtime::watcher::{Config, Event};
use serde::Deserialize;

use super::Cluster;
use super::paging::PAGE_SIZE;
use super::retry::Retry;
use crate::decide::{Account, Accounts, Node, Nodes};
use crate::policy::{Effect, Taint};
use crate::state::State;

/// A set of facts that is built from one kind of object.
pub trait Facts: Clone + Debug + Default + Send + Sync + 'static {
    type Source: Resource<DynamicType = ()>;
    const TASK: &'static str;

    /// Applies a change in place, and says whether anything that we read changed.
    fn put(this: &mut Arc<Self>, object: &Projection) -> bool;
    fn delete(&mut self, object: &Projection);
    fn publish(this: Arc<Self>, state: &State);
}

/// The fields that we read of a node or an account.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Projection {
    metadata: Metadata,
    spec: NodeSpec,
    image_pull_secrets: Vec<core::LocalObjectReference>,
    automount_service_account_token: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    resource_version: Option<String>,
    labels: BTreeMap<String, String>,
    annotations: Annotations,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/enforce-mountable-secrets")]
    enforce_mountable_secrets: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<core::Taint>,
}

impl Facts for Nodes {
    type Source = core::Node;
    const TASK: &'static str = "nodes";

    fn put(this: &mut Arc<Self>, object: &Projection) -> bool {
        let taints = object.spec.taints.iter().filter_map(|taint| {
            let effect = Effect::parse(&taint.effect).ok()?;
            Some(Taint { key: taint.key.clone(), value: taint.value.clone().unwrap_or_default(), effect })
        });
        let labels = object.metadata.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let node = Node::new(&object.metadata.name, labels, taints.collect());
        let changed = this.named(&node.name) != Some(&node);
        if changed {
            Arc::make_mut(this).insert(node);
        }
        changed
    }

    fn delete(&mut self, object: &Projection) {
        self.remove(&object.metadata.name);
    }

    fn publish(this: Arc<Self>, state: &State) {
        state.set_nodes(this);
    }
}

impl Facts for Accounts {
    type Source = core::ServiceAccount;
    const TASK: &'static str = "accounts";

    fn put(this: &mut Arc<Self>, object: &Projection) -> bool {
        let Metadata { name, namespace, annotations, .. } = &object.metadata;
        let account = Account {
            pull_secrets: object
                .image_pull_secrets
                .iter()
                .map(|secret| secret.name.clone())
                .filter(|name| !name.is_empty())
                .collect(),
            withholds_token: object.automount_service_account_token == Some(false),
            // The spellings that Go's strconv.ParseBool takes for true.
            limits_secrets: matches!(
                annotations.enforce_mountable_secrets.as_deref(),
                Some("1" | "t" | "T" | "true" | "TRUE" | "True")
            ),
        };
        let changed = this.get(namespace, name) != Some(&account);
        if changed {
            Arc::make_mut(this).insert(namespace, name, account);
        }
        changed
    }

    fn delete(&mut self, object: &Projection) {
        self.remove(&object.metadata.namespace, &object.metadata.name);
    }

    fn publish(this: Arc<Self>, state: &State) {
        state.set_accounts(this);
    }
}

/// A projection that kube's watcher takes for `F`'s kind.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Projection", bound = "")]
struct Watched<F> {
    meta: ObjectMeta,
    object: Projection,
    facts: std::marker::PhantomData<F>,
}

impl<F> From<Projection> for Watched<F> {
    fn from(mut object: Projection) -> Self {
        let meta = ObjectMeta { resource_version: object.metadata.resource_version.take(), ..ObjectMeta::default() };
        Self { meta, object, facts: std::marker::PhantomData }
    }
}

impl<F: Facts> Resource for Watched<F> {
    type DynamicType = ();
    type Scope = <F::Source as Resource>::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        F::Source::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        F::Source::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        F::Source::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        F::Source::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

pub async fn watch<F: Facts>(cluster: Cluster, state: Arc<State>) {
    let events = Retry::new(&state, F::TASK).watch(cluster.all::<Watched<F>>(), Config::default().page_size(PAGE_SIZE));
    // A burst of changes costs one new snapshot, not one each.
    let mut bursts = pin!(events.ready_chunks(PAGE_SIZE as usize));
    // A new list is built aside, and the old facts serve until it is whole.
    let (mut current, mut listing) = (Arc::<F>::default(), Arc::<F>::default());
    while let Some(burst) = bursts.next().await {
        let mut changed = false;
        for event in burst {
            match event {
                Event::Init => listing = Arc::default(),
                Event::InitApply(watched) => _ = F::put(&mut listing, &watched.object),
                Event::InitDone => (current, changed) = (std::mem::take(&mut listing), true),
                Event::Apply(watched) => changed |= F::put(&mut current, &watched.object),
                Event::Delete(watched) => {
                    Arc::make_mut(&mut current).delete(&watched.object);
                    changed = true;
                }
            }
        }
        if changed {
            F::publish(Arc::clone(&current), &state);
        }
    }
}

/// Reads the facts once.
pub async fn list<F: Facts>(cluster: &Cluster) -> anyhow::Result<Arc<F>> {
    let mut facts = Arc::default();
    cluster.each::<F::Source, Projection>(ListParams::default(), |object| _ = F::put(&mut facts, &object)).await?;
    Ok(facts)
}

/// The same facts from objects that are already at hand.
pub fn from_objects<F: Facts>(objects: &[Projection]) -> Arc<F> {
    let mut facts = Arc::default();
    for object in objects {
        F::put(&mut facts, object);
    }
    facts
}
