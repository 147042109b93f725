//! Rotation with no gap, as pure steps: publish both CAs, read them back, wait, switch, prune later.

use std::time::{Duration, SystemTime};

use super::issue::BACKDATE;
use super::pem::{Bundle, Pair};

/// What the Secret holds: the newest pair, and every CA that some replica may still be serving under.
#[derive(Clone, Debug)]
pub struct Stored {
    pub pair: Pair,
    pub bundle: Bundle,
}

/// The change that the Secret needs next.
#[derive(Debug, PartialEq)]
pub enum Step {
    Keep,
    /// Issue a new pair, and go on trusting these CAs beside its own.
    Issue {
        why: &'static str,
        keep: Bundle,
    },
    /// Drop every CA but those of this bundle.
    Prune(Bundle),
}

/// One replica's progress towards serving the newest pair.
#[derive(Debug, Default)]
pub struct Rollover {
    /// The newest pair, and since when every webhook has trusted it.
    trusted: Option<(Pair, SystemTime)>,
}

impl Stored {
    /// `None` unless the three parts make a working whole.
    pub fn from_pem(ca_crt: &[u8], tls_crt: &[u8], tls_key: &[u8]) -> Option<Self> {
        let stored = Self { pair: Pair::from_pem(tls_crt, tls_key).ok()?, bundle: Bundle::from_pem(ca_crt) };
        stored.bundle.trusts(&stored.pair).then_some(stored)
    }
}

impl Rollover {
    /// `published` holds each webhook's `caBundle`, as read back from the API server.
    pub fn observe(&mut self, newest: &Pair, published: &[Bundle], now: SystemTime) {
        let since = self.trusted.take().filter(|(pair, _)| pair.is_same(newest)).map_or(now, |(_, since)| since);
        self.trusted = is_trusted(newest, published).then(|| (newest.clone(), since));
    }

    /// The pair to switch to, if it is time.
    pub fn due(&self, serving: Option<&Pair>, published: &[Bundle], now: SystemTime) -> Option<&Pair> {
        let (newest, _) = self.trusted.as_ref()?;
        if serving.is_some_and(|serving| serving.is_same(newest)) {
            return None;
        }
        // Each API server learns of a caBundle through its own watch, a little after we read it back.
        let settle = (lifetime(newest) / 12).min(Duration::from_secs(5));
        let has_nothing_to_lose =
            serving.is_none_or(|serving| now >= serving.not_after || !is_trusted(serving, published));
        (has_nothing_to_lose || self.trusted_for(newest, now) >= settle).then_some(newest)
    }

    fn trusted_for(&self, pair: &Pair, now: SystemTime) -> Duration {
        let trusted = self.trusted.as_ref().filter(|(trusted, _)| trusted.is_same(pair));
        trusted.and_then(|(_, since)| now.duration_since(*since).ok()).unwrap_or_default()
    }

    pub fn step(&self, stored: Option<&Stored>, names: &[String], published: &[Bundle], now: SystemTime) -> Step {
        let why = match stored {
            None => "the Secret is missing or unusable",
            Some(Stored { pair, .. }) if !names.iter().all(|name| pair.covers(name)) => "the webhook's address changed",
            Some(Stored { pair, .. }) if now + lifetime(pair) / 3 >= pair.not_after => "a third of its life is left",
            Some(Stored { pair, bundle }) => {
                let own = bundle.issuers_of(&pair.key.cert);
                let all_have_switched =
                    self.trusted_for(pair, now) >= (lifetime(pair) / 3).min(Duration::from_secs(600));
                return if all_have_switched && own != *bundle { Step::Prune(own) } else { Step::Keep };
            }
        };
        // Without the Secret, only the registration still says what the other replicas serve under.
        let mut keep = Bundle::default();
        for bundle in stored.map(|stored| &stored.bundle).into_iter().chain(published) {
            keep.keep_from(bundle, now);
        }
        Step::Issue { why, keep }
    }
}

/// How long a replica may go without looking at the clock.
pub fn patience(newest: &Pair, serving: Option<&Pair>) -> Duration {
    let is_switching = !serving.is_some_and(|serving| serving.is_same(newest));
    (lifetime(newest) / 24).clamp(Duration::from_millis(100), Duration::from_secs(if is_switching { 1 } else { 60 }))
}

fn is_trusted(pair: &Pair, published: &[Bundle]) -> bool {
    published.iter().all(|bundle| bundle.trusts(pair))
}

/// Read from the certificate, so that replicas with different flags agree on when to renew.
fn lifetime(pair: &Pair) -> Duration {
    let whole = pair.not_after.duration_since(pair.not_before).unwrap_or_default();
    whole.checked_sub(BACKDATE).unwrap_or(whole)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::certs::issue;

    const DAY: Duration = Duration::from_secs(86_400);

    fn names() -> Vec<String> {
        vec!["runner-gate.runner-gate.svc".into(), "127.0.0.1".into()]
    }

    fn issued_at(now: SystemTime) -> Stored {
        let issued = issue(&names(), now, 90 * DAY).unwrap();
        Stored::from_pem(issued.ca_crt.as_bytes(), issued.tls_crt.as_bytes(), issued.tls_key.as_bytes()).unwrap()
    }

    #[test]
    fn a_renewal_publishes_both_cas_then_switches_then_prunes() {
        let start = SystemTime::now();
        let old = issued_at(start);
        let mut rollover = Rollover::default();
        let mut published = [old.bundle.clone()];
        assert_eq!(rollover.step(Some(&old), &names(), &published, start + 59 * DAY), Step::Keep);

        let now = start + 61 * DAY;
        let Step::Issue { keep, .. } = rollover.step(Some(&old), &names(), &published, now) else {
            panic!("not renewed")
        };
        let mut new = issued_at(now);
        let own = new.bundle.clone();
        new.bundle.keep_from(&keep, now);
        assert!(new.bundle.trusts(&old.pair) && new.bundle.trusts(&new.pair));

        rollover.observe(&new.pair, &published, now);
        assert!(rollover.due(Some(&old.pair), &published, now + DAY).is_none(), "not published yet");
        published = [new.bundle.clone()];
        rollover.observe(&new.pair, &published, now);
        assert!(rollover.due(Some(&old.pair), &published, now + Duration::from_secs(4)).is_none(), "not settled yet");
        assert!(rollover.due(None, &published, now).is_some(), "a new replica has nothing to wait for");
        assert!(rollover.due(Some(&old.pair), &published, now + Duration::from_secs(5)).unwrap().is_same(&new.pair));

        assert_eq!(rollover.step(Some(&new), &names(), &published, now + Duration::from_secs(599)), Step::Keep);
        assert_eq!(rollover.step(Some(&new), &names(), &published, now + Duration::from_secs(600)), Step::Prune(own));
    }

    #[test]
    fn a_lost_secret_keeps_the_published_ca_unless_it_has_expired() {
        let now = SystemTime::now();
        let (live, expired) = (issued_at(now), issued_at(now - 91 * DAY));
        let step = Rollover::default().step(None, &names(), &[live.bundle.clone(), expired.bundle], now);
        assert_eq!(step, Step::Issue { why: "the Secret is missing or unusable", keep: live.bundle });
    }

    #[test]
    fn a_new_address_needs_a_new_certificate() {
        let now = SystemTime::now();
        let step = Rollover::default().step(Some(&issued_at(now)), &["snapshot.example.com".into()], &[], now);
        assert!(matches!(step, Step::Issue { why: "the webhook's address changed", .. }), "{step:?}");
    }
}
