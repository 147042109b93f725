//! A log destination that never blocks its caller. When the reader stalls, lines are dropped and counted.
//!
//! tracing-appender bounds its queue in lines and writes each one alone. This bounds it in bytes, which is what the
//! memory limit needs, and writes a batch at a time.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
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
        let mut queue = self.0.queue.lock();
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
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.lines.is_empty();
        self.0.changed.wait_while_for(&mut self.0.queue.lock(), is_busy, limit);
    }
}

impl Shared {
    fn write_for_ever(&self, mut destination: impl Write) {
        let mut batch = Vec::new();
        loop {
            let mut queue = self.queue.lock();
            if queue.lines.is_empty() {
                queue.is_writing = false;
                self.changed.notify_all();
                self.changed.wait_while(&mut queue, |queue| queue.lines.is_empty());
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
