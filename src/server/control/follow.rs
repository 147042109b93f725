//! Follows a kind of object for ever. After any error it backs off, and lists again on new connections.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, stream};
use kube::Api;
use kube::api::ApiResource;
use kube::client::ClientBuilder;
use kube::runtime::watcher::{self, Config, Event, watcher};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tower::util::MapResponseLayer;

use super::retry::Retry;
use crate::cluster::ApiError;
use crate::cluster::Cluster;
use crate::cluster::Projection;

/// How much longer than a watch's own timeout a silence may last.
const PATIENCE: Duration = Duration::from_secs(5);

type Events<P> = Vec<Event<Projection<P>>>;

/// `tell` gets each burst of events, and an empty one whenever the API server answers with no news.
///
/// `config` needs a timeout: each renewal of the watch is the proof that its connection lives.
pub async fn follow<P: Clone + Debug + Default + DeserializeOwned + Send + 'static>(
    cluster: &Cluster,
    kind: ApiResource,
    namespace: Option<&str>,
    config: Config,
    mut retry: Retry,
    mut tell: impl FnMut(Events<P>),
) {
    loop {
        let Err(error) = until_it_fails(cluster, &kind, namespace, &config, &mut retry, &mut tell).await;
        retry.failed(&error.context(format!("cannot follow {}", kind.plural))).await;
    }
}

async fn until_it_fails<P: Clone + Debug + Default + DeserializeOwned + Send + 'static>(
    cluster: &Cluster,
    kind: &ApiResource,
    namespace: Option<&str>,
    config: &Config,
    retry: &mut Retry,
    tell: &mut impl FnMut(Events<P>),
) -> anyhow::Result<std::convert::Infallible> {
    // kube's watcher says nothing when it renews a watch, so its client does.
    let answered = Arc::new(Notify::new());
    let notifier = Arc::clone(&answered);
    let layer = MapResponseLayer::new(move |response: axum::http::Response<_>| {
        if response.status().is_success() {
            notifier.notify_one();
        }
        response
    });
    let client = ClientBuilder::try_from(cluster.config.clone())?.with_layer(&layer).build();
    let api: Api<Projection<P>> = match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, kind),
        None => Api::all_with(client, kind),
    };
    let events = watcher(api, config.clone()).ready_chunks(16).map(Some);
    let contacts = stream::repeat(()).then(|()| answered.notified()).map(|()| None);
    let mut news = pin!(stream::select(events, contacts));
    let longest_silence = Duration::from_secs(config.timeout.unwrap_or_default().into()) + PATIENCE;
    let started = Instant::now();
    loop {
        let next = timeout(longest_silence, news.next()).await.ok();
        let next = next.with_context(|| format!("the API server has been silent for {longest_silence:?}"))?;
        let Some(burst) = next.context("the watch ended")? else {
            // A list that works proves little if the watch after it always fails.
            if started.elapsed() > PATIENCE / 2 {
                retry.succeeded();
            }
            tell(Events::new());
            continue;
        };
        let mut failure = None;
        let events =
            burst.into_iter().map_while(|event| event.or_else(expired).map_err(|error| failure = Some(error)).ok());
        let events: Events<P> = events.collect();
        if !events.is_empty() {
            tell(events);
        }
        failure.map_or(Ok(()), Err)?;
    }
}

/// The watcher lists again by itself when its place in the history has expired.
fn expired<T>(error: watcher::Error) -> anyhow::Result<Event<T>> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        WatchError(status) if status.code == 410 => Ok(Event::Init),
        WatchError(status) => Err(ApiError::from(kube::Error::Api(status)).into()),
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => Err(ApiError::from(error).into()),
        other => Err(other.into()),
    }
}
