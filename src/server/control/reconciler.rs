//! Keeps rules that the API server applies by itself either current or lifted, and never stale.

use anyhow::anyhow;
use tokio::time::{Instant, sleep_until};

use super::membership::{Checksums, Membership, Replicas};
use super::retry::{Retry, WriteBackoff};
use crate::cluster::policies::LOAD_TIME;
use crate::cluster::{ApiError, Cluster};
use crate::engine::rules::Rules;
use crate::server::State;

/// Such rules, as they were last read.
pub(super) trait Native: Sized {
    const TASK: &'static str;
    /// What log messages call these rules.
    const NAME: &'static str;
    type Rules: Default;

    fn compile(rules: &Rules) -> Self::Rules;
    fn checksum_of(rules: &Self::Rules) -> String;
    fn in_checksums(version: &Checksums) -> &str;
    /// The inner error says why there can be none.
    async fn read(cluster: &Cluster) -> Result<Result<Self, &'static str>, ApiError>;
    fn checksum(&self) -> String;
    async fn lift(&mut self, cluster: &Cluster) -> Result<(), ApiError>;
    async fn write(&mut self, cluster: &Cluster, rules: &Self::Rules) -> Result<(), ApiError>;

    async fn tidy(&mut self, cluster: &Cluster) -> Result<(), ApiError>;

    fn is_lifted(&self) -> bool {
        self.checksum() == Self::checksum_of(&Self::Rules::default())
    }
}

pub struct Attempts {
    pub retry: Retry,
    /// Delays the next try of a write that the API server refused.
    pub backoff: WriteBackoff,
    is_in_step: bool,
}

pub(super) struct Compiled<N: Native> {
    rules: N::Rules,
    pub checksum: String,
}

pub(super) struct Reconciler<N: Native> {
    pub compiled: Compiled<N>,
    pub attempts: Attempts,
    /// Until then the API server may still go by rules that were lifted.
    pub lifting_until: Instant,
    /// Spaces out the complaint that there is nowhere to put them.
    complaints: WriteBackoff,
}

impl Attempts {
    pub fn new(state: &State, task: &'static str) -> Self {
        Self { retry: Retry::new(state, task), backoff: WriteBackoff::default(), is_in_step: false }
    }

    pub fn start_over(&mut self) {
        (self.backoff, self.is_in_step) = (WriteBackoff::default(), false);
    }

    pub fn note(&mut self, has_worked: bool) -> bool {
        if has_worked && !std::mem::replace(&mut self.is_in_step, true) {
            tracing::info!(task = self.retry.task, "in step with the policy");
        }
        has_worked
    }
}

impl<N: Native> Compiled<N> {
    pub fn new(rules: &Rules) -> Self {
        let rules = N::compile(rules);
        Self { checksum: N::checksum_of(&rules), rules }
    }

    pub fn is_off(&self) -> bool {
        self.checksum == N::checksum_of(&N::Rules::default())
    }
}

impl<N: Native> Reconciler<N> {
    pub fn new(state: &State, rules: &Rules) -> Self {
        let (compiled, attempts) = (Compiled::new(rules), Attempts::new(state, N::TASK));
        Self { compiled, attempts, lifting_until: Instant::now(), complaints: WriteBackoff::default() }
    }

    /// Lifts any rules that are not this version's. It tries once: the old policy must not outlast an outage.
    pub async fn lift_outdated(&mut self, membership: &Membership<'_>, version: &Checksums) {
        let cluster = membership.cluster;
        let lift = async {
            let is_shared = agree::<N>(membership.announce(version.clone()).await.ok().as_ref(), version);
            let Ok(mut installed) = N::read(cluster).await? else { return Ok(false) };
            let is_foreign = is_foreign(&installed, is_shared, version);
            if is_foreign {
                installed.lift(cluster).await?;
            }
            // A peer may have lifted them a moment ago.
            Ok(is_foreign || !is_shared)
        };
        if self.attempts.retry.attempt(lift).await == Some(true) {
            self.lifting_until = Instant::now() + LOAD_TIME;
        }
    }

    /// Returns whether all went well.
    pub async fn keep(&mut self, state: &State, membership: &Membership<'_>, version: &Checksums) -> bool {
        let cluster = membership.cluster;
        let (compiled, backoff, mut is_in_place) = (&self.compiled, &mut self.attempts.backoff, false);
        let mut is_unsupported = false;
        let publish = async {
            // Read before the membership: a peer announces itself before it lifts, so we never undo its lift.
            let mut installed = match N::read(cluster).await? {
                Ok(installed) => installed,
                Err(why) => {
                    is_in_place = compiled.is_off();
                    let is_news = !is_in_place && self.complaints.is_over();
                    if is_news {
                        self.complaints.fail();
                    }
                    is_unsupported = !is_in_place;
                    return Ok(is_news.then(|| anyhow!("the policy asks for {}, but {why}", N::NAME)));
                }
            };
            let is_shared = agree::<N>(membership.announce(version.clone()).await.ok().as_ref(), version);
            if is_foreign(&installed, is_shared, version) {
                installed.lift(cluster).await?;
                self.lifting_until = Instant::now() + LOAD_TIME;
                tracing::warn!("lifted {}: it is not known to match the policy of every live replica", N::NAME);
            }
            let mut refusal = None;
            if is_shared && installed.checksum() != compiled.checksum && backoff.is_over() {
                // The old rules would stay in force for as long as the new ones take to compile.
                sleep_until(self.lifting_until).await;
                refusal = backoff.record(installed.write(cluster, &compiled.rules).await)?;
            }
            installed.tidy(cluster).await?;
            is_in_place = installed.checksum() == compiled.checksum;
            anyhow::Ok(refusal.map(|error| anyhow!("the API server refused {}, which is now lifted: {error}", N::NAME)))
        };
        let refusal = self.attempts.retry.attempt(publish).await;
        refusal.iter().flatten().for_each(|error| self.attempts.retry.report(error));
        state.telemetry.metrics.unpublished(N::TASK, !is_in_place);
        is_unsupported || self.attempts.note(refusal.is_some())
    }
}

fn is_foreign<N: Native>(installed: &N, is_shared: bool, version: &Checksums) -> bool {
    let is_ours = is_shared && installed.checksum() == N::in_checksums(version);
    !is_ours && !installed.is_lifted()
}

/// Whether every live replica serves the same rules. When that is unknown, the answer is no.
fn agree<N: Native>(replicas: Option<&Replicas>, version: &Checksums) -> bool {
    let own = N::in_checksums(version);
    !own.is_empty() && replicas.is_some_and(|all| all.versions.iter().all(|each| N::in_checksums(each) == own))
}
