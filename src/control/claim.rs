//! Whose turn it is to write something that is derived from the policy.
//!
//! A ConfigMap reaches each replica in its own time, so for a minute or so they may disagree. The one
//! whose policy changed last writes, and the others leave its work alone. A checksum tells that work
//! from an edit by hand, which is repaired at once.

use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};

/// Longer than the kubelet takes to update a mounted ConfigMap.
const GRACE: Duration = Duration::from_secs(180);

#[derive(Debug, Default)]
pub struct Claim {
    /// The checksum of our own version, once we have seen it in place.
    settled: Option<String>,
    yielding_since: Option<Instant>,
}

impl Claim {
    /// `found` is the checksum of what is in place, or `None` if no replica wrote that.
    pub fn should_write(&mut self, wanted: &str, found: Option<&str>, now: Instant) -> bool {
        if found == Some(wanted) {
            self.wrote(wanted);
            return false;
        }
        let is_a_peers = found.is_some() && self.settled.as_deref() == Some(wanted);
        !is_a_peers || now.duration_since(*self.yielding_since.get_or_insert(now)) >= GRACE
    }

    pub fn wrote(&mut self, wanted: &str) {
        *self = Self { settled: Some(wanted.to_owned()), yielding_since: None };
    }
}

pub fn checksum(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_yields_to_a_peer_only_until_its_own_policy_changes_or_the_grace_ends() {
        let (mut claim, start) = (Claim::default(), Instant::now());
        assert!(claim.should_write("old", Some("older"), start), "a new replica writes");
        claim.wrote("old");
        assert!(!claim.should_write("old", Some("new"), start));
        assert!(claim.should_write("old", None, start), "an edit by hand is repaired");
        assert!(claim.should_write("newest", Some("new"), start));
        assert!(!claim.should_write("old", Some("new"), start + GRACE / 2));
        assert!(claim.should_write("old", Some("new"), start + GRACE));
    }
}
