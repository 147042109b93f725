//! The cap on open connections. At the cap the quietest one gives way, so idlers cannot lock others out.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Dropping an entry closes its connection.
type Open = Arc<Mutex<LruCache<u64, DropGuard>>>;

pub struct Connections {
    open: Open,
    admitted: u64,
}

/// One connection's place under the cap, given up when it is dropped.
pub struct Slot {
    id: u64,
    open: Open,
    pub evicted: CancellationToken,
}

impl Connections {
    pub fn new(cap: NonZeroUsize) -> Self {
        Self { open: Arc::new(Mutex::new(LruCache::new(cap))), admitted: 0 }
    }

    pub fn admit(&mut self) -> Slot {
        self.admitted += 1;
        let slot = Slot { id: self.admitted, open: Arc::clone(&self.open), evicted: CancellationToken::new() };
        self.open.lock().put(slot.id, slot.evicted.clone().drop_guard());
        slot
    }
}

impl Slot {
    pub fn touch(&self) {
        self.open.lock().promote(&self.id);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.open.lock().pop(&self.id);
    }
}
