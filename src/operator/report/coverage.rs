//! Whether the ledger has watched for long enough, and well enough, to vouch for anything.

use std::time::Duration;

use crate::ledger::HEARTBEAT_SECONDS;

const DAY: u64 = 86_400;
/// A restart takes less.
const SHORT_GAP: u64 = 300;

/// The watched spans within a period that ends now.
pub struct Coverage {
    spans: Vec<[u64; 2]>,
    now: u64,
}

impl Coverage {
    pub fn new(watched: &[[u64; 2]], from: u64, now: u64) -> Self {
        let clipped = watched.iter().map(|[start, end]| [*start.max(&from), *end.min(&now)]);
        let mut spans: Vec<[u64; 2]> = clipped.filter(|[start, end]| start <= end).collect();
        // The latest minutes have not been written yet.
        if let Some([_, end]) = spans.last_mut().filter(|[_, end]| now - end <= HEARTBEAT_SECONDS + 60) {
            *end = now;
        }
        Self { spans, now }
    }

    pub fn start(&self) -> Option<u64> {
        self.spans.first().map(|[start, _]| *start)
    }

    pub fn blind(&self) -> impl Iterator<Item = [u64; 2]> {
        let next_starts = self.spans.iter().skip(1).map(|[start, _]| *start).chain([self.now]);
        self.spans.iter().zip(next_starts).map(|([_, end], next)| [*end, next]).filter(|[from, to]| from < to)
    }

    /// A nightly job shows only in a whole day.
    pub fn shortfall(&self) -> Option<String> {
        let period = self.now - self.start().unwrap_or(self.now);
        let blind: u64 = self.blind().map(|[from, to]| to - from).sum();
        let stretches = self.spans.chunk_by(|[_, end], [next, _]| next.saturating_sub(*end) <= SHORT_GAP);
        let longest = stretches.map(|spans| spans[spans.len() - 1][1].saturating_sub(spans[0][0])).max().unwrap_or(0);
        if period < DAY {
            Some(format!("it has been watched for {}, which is under a day", length(period)))
        } else if longest < DAY || blind * 10 > period {
            Some(format!(
                "runner-gate was blind for {} of {}, and its longest watch was {}",
                length(blind),
                length(period),
                length(longest)
            ))
        } else {
            None
        }
    }
}

fn length(seconds: u64) -> String {
    humantime::format_duration(Duration::from_secs(if seconds < 60 { seconds } else { seconds / 60 * 60 })).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_a_whole_day_and_few_blind_spells() {
        let shortfall =
            |watched: &[[u64; 2]], from: u64| Coverage::new(watched, from, 3 * DAY).shortfall().unwrap_or_default();
        assert_eq!(shortfall(&[[0, 3 * DAY - 200]], 2 * DAY), "");
        assert_eq!(shortfall(&[[2 * DAY - 60, 2 * DAY + 60], [2 * DAY + 120, 3 * DAY]], 0), "");
        assert!(shortfall(&[], 0).contains("under a day"));
        assert!(shortfall(&[[0, 3 * DAY]], 2 * DAY + 1).contains("under a day"));
        assert!(shortfall(&[[0, 2 * DAY]], 0).contains("blind for 1day of 3days"));
        assert!(shortfall(&[[2 * DAY - 60, 2 * DAY + 60], [2 * DAY + 3660, 3 * DAY]], 0).contains("blind for 1h "));
    }
}
