//! Reads request bodies within a memory budget, so that no caller can make another wait.
//!
//! An ordinary review is read at once. Larger ones pay for each byte as it arrives, not for what they
//! announce, so a stalled sender holds only what it has really sent, and not for long.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::server::telemetry::Refusal;

pub const MAX_BYTES: usize = 32 << 20;
/// Read without asking. The cap on connections bounds the total.
const FREE_BYTES: usize = 96 << 10;
const SHARED_BYTES: usize = 16 << 20;
/// The API server has given up by then.
const DEADLINE: Duration = Duration::from_secs(10);
const RESERVED_STALL: Duration = Duration::from_secs(1);

pub struct Budget {
    shared: Semaphore,
    /// One body at a time may outgrow the shared bytes, so that half-read bodies cannot deadlock.
    overdraft: Semaphore,
}

/// A body, and its share of the budget, which is returned when it is dropped.
#[derive(Default)]
pub struct Received<'b> {
    pub bytes: Vec<u8>,
    shared: Option<SemaphorePermit<'b>>,
    overdraft: Option<SemaphorePermit<'b>>,
}

impl Budget {
    pub fn new() -> Self {
        Self { shared: Semaphore::new(SHARED_BYTES), overdraft: Semaphore::new(1) }
    }

    pub async fn read(&self, body: Body) -> Result<Received<'_>, Refusal> {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > MAX_BYTES {
            return Err(Refusal::TooLarge);
        }
        timeout(DEADLINE, self.collect(body, announced)).await.unwrap_or(Err(Refusal::TooSlow))
    }

    async fn collect(&self, mut body: Body, announced: usize) -> Result<Received<'_>, Refusal> {
        let mut received = Received::default();
        loop {
            let frame = match received.is_large() {
                true => timeout(RESERVED_STALL, body.frame()).await.map_err(|_| Refusal::TooSlow)?,
                false => body.frame().await,
            };
            let Some(frame) = frame else { return Ok(received) };
            let Ok(chunk) = frame.map_err(|_| Refusal::Malformed)?.into_data() else { continue };
            let total = received.bytes.len() + chunk.len();
            if total > MAX_BYTES {
                return Err(Refusal::TooLarge);
            }
            if total > FREE_BYTES {
                self.pay(&mut received, chunk.len()).await?;
            }
            // Pages are not resident until written, and growing in steps would copy.
            let expected = if received.is_large() { announced } else { announced.min(FREE_BYTES) };
            received.bytes.reserve(expected.saturating_sub(received.bytes.len()));
            received.bytes.extend_from_slice(&chunk);
        }
    }

    async fn pay<'b>(&'b self, paid: &mut Received<'b>, bytes: usize) -> Result<(), Refusal> {
        if paid.overdraft.is_some() {
            return Ok(());
        }
        let bytes = u32::try_from(bytes).map_err(|_| Refusal::TooLarge)?;
        tokio::select! {
            biased;
            Ok(permit) = self.shared.acquire_many(bytes) => match &mut paid.shared {
                Some(held) => held.merge(permit),
                None => paid.shared = Some(permit),
            },
            // The overdraft covers the whole body, so its shared bytes go back to the others.
            Ok(permit) = self.overdraft.acquire() => (paid.shared, paid.overdraft) = (None, Some(permit)),
        }
        Ok(())
    }
}

impl Received<'_> {
    pub fn is_large(&self) -> bool {
        self.shared.is_some() || self.overdraft.is_some()
    }
}
