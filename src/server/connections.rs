//! The cap on open connections. At the cap the quietest one gives way, so idlers cannot lock others out.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio_util::sync::CancellationToken;

pub struct Connections {
    cap: usize,
    /// Counts events, so that "least recently" needs no clock.
    ticks: AtomicU64,
    open: Mutex<HashMap<u64, Arc<Activity>>>,
}

#[derive(Default)]
struct Activity {
    last_request: AtomicU64,
    evicted: CancellationToken,
}

/// One connection's place under the cap, given up when it is dropped.
pub struct Slot {
    id: u64,
    activity: Arc<Activity>,
    connections: Arc<Connections>,
}

impl Connections {
    pub fn new(cap: usize) -> Arc<Self> {
        Arc::new(Self { cap, ticks: AtomicU64::new(0), open: Mutex::default() })
    }

    pub fn admit(self: &Arc<Self>) -> Slot {
        let slot = Slot { id: self.tick(), activity: Arc::default(), connections: Arc::clone(self) };
        slot.touch();
        let mut open = self.lock();
        if open.len() >= self.cap {
            let quietest = open
                .iter()
                .min_by_key(|(_, activity)| activity.last_request.load(Ordering::Relaxed))
                .map(|(id, _)| *id);
            if let Some(activity) = quietest.and_then(|id| open.remove(&id)) {
                activity.evicted.cancel();
            }
        }
        open.insert(slot.id, Arc::clone(&slot.activity));
        slot
    }

    fn tick(&self) -> u64 {
        self.ticks.fetch_add(1, Ordering::Relaxed)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Arc<Activity>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Slot {
    pub fn touch(&self) {
        self.activity.last_request.store(self.connections.tick(), Ordering::Relaxed);
    }

    pub async fn evicted(&self) {
        self.activity.evicted.cancelled().await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.connections.lock().remove(&self.id);
    }
}
