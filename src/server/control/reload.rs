//! Reads the policy and certificate files, and again whenever they change.
//!
//! They are polled. The kubelet changes a mounted file by swapping a symlink higher up its path, which
//! a watch on the file would miss.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::sync::watch;

use crate::cluster::today;
use crate::engine::policy::{self, Policy};
use crate::engine::rules::Rules;
use crate::files::{read, read_policy};
use crate::server::State;
use crate::server::certs::rotation::Stored;
use crate::server::certs::{Bundle, Pair};

const POLL: Duration = Duration::from_millis(500);

/// Notices when any of some files has new content.
pub struct Poller {
    paths: Vec<PathBuf>,
    seen: Vec<Option<Vec<u8>>>,
}

impl Poller {
    /// Make it before the first load, so that no change falls between the two.
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self { seen: Self::contents(&paths), paths }
    }

    fn contents(paths: &[PathBuf]) -> Vec<Option<Vec<u8>>> {
        paths.iter().map(|path| read(path, policy::MAX_BYTES).ok()).collect()
    }

    /// Waits for new content that is the same twice running: half of a file can be a valid policy.
    async fn changed(&mut self) {
        let mut previous = self.seen.clone();
        loop {
            tokio::time::sleep(POLL).await;
            let current = Self::contents(&self.paths);
            if current != self.seen && current == previous {
                self.seen = current;
                return;
            }
            previous = current;
        }
    }
}

/// The policy file of a running server.
pub struct PolicyFile {
    path: PathBuf,
    own_namespace: String,
    poller: Poller,
}

impl PolicyFile {
    pub fn open(path: PathBuf, own_namespace: String) -> anyhow::Result<(Self, Policy)> {
        let (poller, policy) = (Poller::new(vec![path.clone()]), read_policy(&path, &own_namespace)?);
        Ok((Self { path, own_namespace, poller }, policy))
    }

    pub async fn reload(mut self, state: &State, proposals: &watch::Sender<Arc<Rules>>) {
        loop {
            let last_good = Arc::clone(&proposals.borrow());
            tokio::select! {
                () = self.poller.changed() => {}
                () = an_exception_ends(&last_good.policy) => {
                    tracing::warn!("an exception has expired");
                    proposals.send_replace(Arc::new(Rules::new(last_good.policy.clone().on_day(today()))));
                    continue;
                }
            }
            let loaded = read_policy(&self.path, &self.own_namespace);
            state.telemetry.metrics.policy_stale.set(loaded.is_err().into());
            match loaded {
                Ok(policy) => drop(proposals.send_replace(Arc::new(Rules::new(policy)))),
                Err(error) => tracing::error!(
                    error = format!("{error:#}"),
                    "the new policy is refused; keeping the last good one"
                ),
            }
        }
    }
}

/// It polls, since a long sleep would miss a clock that is set or a machine that was suspended.
async fn an_exception_ends(policy: &Policy) {
    let last_days = policy.exceptions.iter().filter(|each| !each.has_expired).filter_map(|each| each.expires);
    let first_to_end = last_days.min();
    while first_to_end.is_none_or(|last| today() <= last) {
        tokio::time::sleep(POLL).await;
    }
}

#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub ca: Option<PathBuf>,
}

impl TlsFiles {
    pub fn poller(&self) -> Poller {
        Poller::new([&self.certificate, &self.key].into_iter().chain(&self.ca).cloned().collect())
    }

    /// The bundle is empty without a CA file.
    pub fn load(&self) -> anyhow::Result<Stored> {
        let read = |path: &Path| read(path, policy::MAX_BYTES);
        let pair = Pair::from_pem(&read(&self.certificate)?, &read(&self.key)?)
            .with_context(|| format!("cannot use {} with {}", self.certificate.display(), self.key.display()))?;
        let Some(ca) = &self.ca else { return Ok(Stored { pair, bundle: Bundle::default() }) };
        let bundle = Bundle::from_pem(&read(ca)?);
        ensure!(bundle.trusts(&pair), "no CA in {} signed {}", ca.display(), self.certificate.display());
        Ok(Stored { pair, bundle })
    }

    /// With a CA file, a new pair goes to `publisher`, which serves it once its CA is trusted.
    pub async fn reload(self, mut poller: Poller, state: &State, publisher: watch::Sender<Stored>) {
        let errors = state.telemetry.metrics.task_errors("certificate");
        loop {
            poller.changed().await;
            match self.load() {
                Ok(stored) if self.ca.is_some() => drop(publisher.send_replace(stored)),
                Ok(stored) => state.set_certificate(stored.pair),
                Err(error) => {
                    errors.inc();
                    tracing::error!(
                        error = format!("{error:#}"),
                        "the new certificate is refused; keeping the last good one"
                    );
                }
            }
        }
    }
}
