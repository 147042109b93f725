//! A log destination that never blocks its caller. When the reader stalls, lines are dropped and counted.
//!
//! tracing-appender bounds its queue in lines and writes each one alone. This bounds it in bytes, which is what the
//! memory limit needs, and writes a batch at a time.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;

const MAX_QUEUED_BYTES: usize = 1 << 20;
/// Under load, lines gather for this long and cost one write instead of one each.
const BATCH_PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Sink(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    dropped: Counter,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    is_writing: bool,
}

impl Sink {
    pub fn start(destination: impl Write + Send + 'static, dropped: Counter) -> io::Result<Self> {
        let shared = Arc::new(Shared { queue: Mutex::default(), changed: Condvar::new(), dropped });
        let writer = Arc::clone(&shared);
        std::thread::Builder::new().name("log".into()).spawn(move || writer.write_for_ever(destination))?;
        Ok(Self(shared))
    }

    /// Queues one whole line, newline included.
    pub fn push(&self, line: &[u8]) {
        let mut queue = self.0.lock();
        if queue.lines.len() + line.len() > MAX_QUEUED_BYTES {
            self.0.dropped.inc();
            return;
        }
        if queue.lines.is_empty() && !queue.is_writing {
            self.0.changed.notify_all();
        }
        queue.lines.extend_from_slice(line);
    }

    pub fn wait_until_written(&self, limit: Duration) {
        drop(
            self.0
                .changed
                .wait_timeout_while(self.0.lock(), limit, |queue| queue.is_writing || !queue.lines.is_empty()),
        );
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_for_ever(&self, mut destination: impl Write) {
        let mut batch = Vec::new();
        loop {
            let mut queue = self.lock();
            if queue.lines.is_empty() {
                queue.is_writing = false;
                self.changed.notify_all();
                queue = self
                    .changed
                    .wait_while(queue, |queue| queue.lines.is_empty())
                    .unwrap_or_else(PoisonError::into_inner);
            }
            queue.is_writing = true;
            std::mem::swap(&mut batch, &mut queue.lines);
            drop(queue);
            if destination.write_all(&batch).and_then(|()| destination.flush()).is_err() {
                self.dropped.inc_by(batch.iter().filter(|byte| **byte == b'\n').count() as u64);
            }
            batch.clear();
            std::thread::sleep(BATCH_PAUSE);
        }
    }
}

/// `tracing` hands over each event in a single write.
impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
