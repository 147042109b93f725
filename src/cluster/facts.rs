//! Keeps the engine's nodes and service accounts current, from watches.
//!
//! Objects are read straight into small projections. That bounds memory, and no field that we skip
//! (such as deeply nested `managedFields` on someone's account) can break the list.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::Resource;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use serde::Deserialize;
use tokio::time::sleep;

use super::retry::{PAUSE, Retry};
use super::{ApiError, Cluster, WATCH_SECONDS};
use crate::decide::{Account, Accounts, Node, Nodes};
use crate::policy::{Effect, Taint};
use crate::state::State;

/// Every account in the cluster is kept, and anyone can pad one.
const MAX_PULL_SECRETS: usize = 64;

/// A set of facts that is built from one kind of object.
pub trait Facts: Clone + Debug + Default + 'static {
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
    resource_version: String,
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
                .take(MAX_PULL_SECRETS)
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

/// Facts, and the version of the cluster that they reflect.
struct Snapshot<F> {
    facts: Arc<F>,
    version: String,
    has_news: bool,
}

/// Lists and watches by hand, because kube's watcher holds pages of any size.
pub async fn watch<F: Facts>(cluster: Cluster, state: Arc<State>) {
    let mut retry = Retry::new(&state, F::TASK);
    loop {
        // A new list is built aside, and the old facts serve until it is whole.
        match Snapshot::<F>::list(&cluster).await {
            Ok(snapshot) => snapshot.follow(&cluster, &state, &mut retry).await,
            Err(error) => retry.failed(&error).await,
        }
    }
}

impl<F: Facts> Snapshot<F> {
    async fn list(cluster: &Cluster) -> anyhow::Result<Self> {
        let mut facts = Arc::default();
        let version = cluster
            .each::<F::Source, Projection>(ListParams::default(), |object| _ = F::put(&mut facts, &object))
            .await?;
        Ok(Self { facts, version, has_news: true })
    }

    /// Publishes the facts and each change to them, until the API server can no longer go on from our version.
    async fn follow(mut self, cluster: &Cluster, state: &State, retry: &mut Retry) {
        loop {
            self.publish(state);
            match self.watch_once(cluster, state, retry).await {
                Ok(ControlFlow::Continue(())) => sleep(PAUSE).await,
                Ok(ControlFlow::Break(())) => return sleep(PAUSE).await,
                Err(error) => retry.failed(&error).await,
            }
        }
    }

    async fn watch_once(
        &mut self,
        cluster: &Cluster,
        state: &State,
        retry: &mut Retry,
    ) -> anyhow::Result<ControlFlow<()>> {
        let request = Request::new(F::Source::url_path(&(), None))
            .watch(&WatchParams::default().timeout(WATCH_SECONDS), &self.version)?;
        let events = match cluster.client.request_events::<Projection>(request).await {
            Err(kube::Error::Api(status)) if status.code == 410 => return Ok(ControlFlow::Break(())),
            started => started.map_err(ApiError::from)?,
        };
        retry.succeeded();
        // A burst of changes costs one new snapshot, not one each.
        let mut bursts = pin!(events.ready_chunks(16));
        while let Some(burst) = bursts.next().await {
            for event in burst {
                self.version = match event.map_err(ApiError::from)? {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                        self.has_news |= F::put(&mut self.facts, &object);
                        object.metadata.resource_version
                    }
                    WatchEvent::Deleted(object) => {
                        Arc::make_mut(&mut self.facts).delete(&object);
                        self.has_news = true;
                        object.metadata.resource_version
                    }
                    WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                    WatchEvent::Error(status) => {
                        self.publish(state);
                        // Whatever the error, only a new list is sure to get past it.
                        if status.code != 410 {
                            retry.failed_at_a_cost(&ApiError::from(kube::Error::Api(status)).into()).await;
                        }
                        return Ok(ControlFlow::Break(()));
                    }
                };
            }
            self.publish(state);
        }
        Ok(ControlFlow::Continue(()))
    }

    fn publish(&mut self, state: &State) {
        if std::mem::take(&mut self.has_news) {
            F::publish(Arc::clone(&self.facts), state);
        }
    }
}

/// Reads the facts once.
pub async fn list<F: Facts>(cluster: &Cluster) -> anyhow::Result<Arc<F>> {
    Ok(Snapshot::list(cluster).await?.facts)
}

/// The same facts from objects that are already at hand.
pub fn from_objects<F: Facts>(objects: &[Projection]) -> Arc<F> {
    let mut facts = Arc::default();
    for object in objects {
        F::put(&mut facts, object);
    }
    facts
}
