//! `runner-gate serve`: starts the listeners and the background tasks, and stops them in order.

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::shared::options::{self, Connection};
use super::shared::output::Exit;
use crate::cluster::{Cluster, DEFAULT_NAME, Installation};
use crate::engine::decide::{KnownAccounts, Snapshot};
use crate::engine::rules::Rules;
use crate::server::State;
use crate::server::control::reload::{PolicyFile, TlsFiles};
use crate::server::control::{self, Settings};
use crate::server::http::{self, Address, FetchPod, Listener};
use crate::server::telemetry::Telemetry;

const MAX_CONNECTIONS: NonZeroUsize = NonZeroUsize::new(512).unwrap();
const MAX_ADMIN_CONNECTIONS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const DRAIN_DEADLINE: Duration = Duration::from_secs(10);
const POD_NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(clap::Args)]
pub struct Args {
    /// The policy file; reloaded when it changes
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// Where to serve /mutate and /validate over HTTPS
    #[arg(long, value_name = "ADDR", default_value = ":10250")]
    listen: Address,
    /// Where to serve /healthz, /readyz and /metrics over HTTP
    #[arg(long, value_name = "ADDR", default_value = ":8080")]
    admin_listen: Address,
    /// The installation's name, from which its objects' names follow
    #[arg(long, default_value = DEFAULT_NAME, value_parser = options::name)]
    name: String,
    /// The installation's namespace [default: the pod's own, else runner-gate]
    #[arg(long, short, value_parser = options::name)]
    namespace: Option<String>,
    /// Serve this certificate instead of issuing one; reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Publish this CA of --tls-cert; without it, caBundle is left alone
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// How long an issued certificate lasts; it is renewed with a third left
    #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = options::lifetime, conflicts_with = "tls_cert")]
    cert_lifetime: Duration,
    /// How often to check that the API server reaches the webhook; 0s is never
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    self_check_interval: Duration,
    /// How often to look for pods that got past the webhook; 0s is never
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    scan_interval: Duration,
    /// How often to add to the ledger that `report` reads; 0s keeps none
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    ledger_interval: Duration,
    /// Whether to watch job pods, for the Events that say why one failed and for the metrics of jobs
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    job_events: bool,
    /// How long to keep serving after SIGTERM, while the Service stops sending here
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
    shutdown_delay: Duration,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let in_pod = || Some(std::fs::read_to_string(POD_NAMESPACE_FILE).ok()?.trim().to_owned());
    let namespace = args.namespace.clone().or_else(in_pod).unwrap_or_else(|| DEFAULT_NAME.to_owned());
    let (file, policy) = PolicyFile::open(args.policy.clone(), namespace.clone())?;
    let mut cluster = args.connection.connect().await?;
    cluster.installation = Installation { name: args.name.clone(), namespace };
    let snapshot = Snapshot::new(Arc::new(Rules::new(policy)), Arc::default(), KnownAccounts::NotYet);
    let state = Arc::new(State::new(snapshot, Telemetry::new(io::stdout(), io::stderr())?.install()?));
    let pair = args.tls_cert.clone().zip(args.tls_key.clone());
    let settings = Settings {
        policy: file,
        tls_files: pair.map(|(certificate, key)| TlsFiles { certificate, key, ca: args.tls_ca.clone() }),
        cert_lifetime: args.cert_lifetime,
        self_check: args.self_check_interval,
        scan: args.scan_interval,
        ledger: args.ledger_interval,
        job_events: args.job_events,
    };
    // A replica that cannot listen must not announce itself, or publish its rules.
    let sockets = (args.listen.bind().await?, args.admin_listen.bind().await?);
    let result = control::run(&cluster, &state, settings, serve(&args, sockets, cluster.clone(), &state)).await;
    state.telemetry.flush();
    result.map(|()| Exit::Fine)
}

async fn serve(
    args: &Args,
    (reviews, admin): (TcpListener, TcpListener),
    cluster: Cluster,
    state: &Arc<State>,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = stop_signals()?;
    let (version, webhook) = (env!("CARGO_PKG_VERSION"), reviews.local_addr()?);
    tracing::info!(version, %webhook, admin = %admin.local_addr()?, "listening");
    let stop = CancellationToken::new();
    let fetch_pod: FetchPod = Box::new(move |namespace, name| Box::pin(cluster.clone().pod_json(namespace, name)));
    let (router, tls) = (http::review_router(Arc::clone(state), fetch_pod), http::tls_acceptor(Arc::clone(state))?);
    let listener = Listener { state: Arc::clone(state), router, tls: Some(tls), stop: stop.clone() };
    let mut reviews = tokio::spawn(listener.serve(reviews, MAX_CONNECTIONS));
    let router = http::admin_router(Arc::clone(state));
    let listener = Listener { state: Arc::clone(state), router, tls: None, stop: CancellationToken::new() };
    let admin = tokio::spawn(listener.serve(admin, MAX_ADMIN_CONNECTIONS));

    let delay = tokio::select! {
        _ = terminate.recv() => args.shutdown_delay,
        _ = interrupt.recv() => Duration::ZERO,
        _ = &mut reviews => bail!("the webhook listener died"),
        _ = admin => bail!("the admin listener died"),
    };
    // Endpoints are removed some time after SIGTERM, and until then reviews keep coming.
    state.set_draining();
    tracing::info!("shutting down");
    let _ = timeout(delay, interrupt.recv()).await;
    stop.cancel();
    if timeout(DRAIN_DEADLINE, reviews).await.is_err() {
        tracing::warn!("some requests were still open at the deadline");
    }
    Ok(())
}

/// The one that asks for an orderly end, and the one that asks for a quick one.
#[cfg(unix)]
fn stop_signals() -> std::io::Result<(tokio::signal::unix::Signal, tokio::signal::unix::Signal)> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok((signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
}

#[cfg(windows)]
fn stop_signals() -> std::io::Result<(tokio::signal::windows::CtrlShutdown, tokio::signal::windows::CtrlC)> {
    Ok((tokio::signal::windows::ctrl_shutdown()?, tokio::signal::windows::ctrl_c()?))
}
