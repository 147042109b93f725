//! Keeps the engine's nodes, service accounts and namespaces current.

use std::sync::Arc;

use kube::api::ApiResource;
use kube::runtime::watcher::{Config, Event};

use super::follow::follow;
use super::retry::Retry;
use crate::cluster::facts::Facts;
use crate::cluster::{Cluster, Projection};
use crate::server::State;

/// A watch is renewed this often, which is how a dead connection shows.
const WATCH_SECONDS: u32 = 5;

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
