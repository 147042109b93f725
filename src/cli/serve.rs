//! `runner-gate serve`: starts the listeners and the background tasks, and stops them in order.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::options::{self, Connection};
use super::output::Exit;
use crate::cluster::{Cluster, DEFAULT_NAME, Installation};
use crate::control::reload::{self, Poller, TlsFiles};
use crate::control::{self, Certificate, Schedule, Tasks};
use crate::decide::{KnownAccounts, Snapshot};
use crate::rules::Rules;
use crate::server::{self, Address, FetchPod, Listener, State};
use crate::telemetry::Telemetry;

const MAX_CONNECTIONS: usize = 512;
const MAX_ADMIN_CONNECTIONS: usize = 64;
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
    let policy_poller = Poller::new(vec![args.policy.clone()]);
    let policy = reload::load_policy(&args.policy, &namespace)?;
    let cluster =
        args.connection.connect(Installation { name: args.name.clone(), namespace: namespace.clone() }).await?;
    let snapshot = Snapshot::new(Arc::new(Rules::new(policy)), Arc::default(), KnownAccounts::NotYet);
    let state = Arc::new(State::new(snapshot, Telemetry::new(io::stdout(), io::stderr())?.install()?));

    let (mut tasks, (proposer, proposals)) = (Tasks::default(), watch::channel(Arc::clone(&state.snapshot().rules)));
    tasks.spawn(
        "policy",
        reload::reload_policy(args.policy.clone(), policy_poller, namespace, Arc::clone(&state), proposer),
    );
    let result = serve(&args, &cluster, &state, tasks, proposals).await;
    state.telemetry.flush();
    result.map(|()| Exit::Fine)
}

async fn serve(
    args: &Args,
    cluster: &Cluster,
    state: &Arc<State>,
    mut tasks: Tasks,
    proposals: watch::Receiver<Arc<Rules>>,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let lookups = cluster.clone();
    let fetch_pod: FetchPod = Box::new(move |namespace, name| Box::pin(lookups.clone().pod_json(namespace, name)));
    let (router, tls) = (server::review_router(Arc::clone(state), fetch_pod), server::tls_acceptor(Arc::clone(state))?);
    let reviews = Listener::bind(&args.listen, Arc::clone(state), router, Some(tls), stop.clone()).await?;
    let router = server::admin_router(Arc::clone(state));
    let admin = Listener::bind(&args.admin_listen, Arc::clone(state), router, None, CancellationToken::new()).await?;

    let certificate = match args.tls_cert.clone().zip(args.tls_key.clone()) {
        Some((certificate, key)) => Certificate::Files(TlsFiles { certificate, key, ca: args.tls_ca.clone() }),
        None => Certificate::Issued { lifetime: args.cert_lifetime },
    };
    let schedule = Schedule {
        self_check: args.self_check_interval,
        scan: args.scan_interval,
        ledger: args.ledger_interval,
        job_events: args.job_events,
    };
    let shutdown = control::start(cluster, state, &mut tasks, certificate, schedule, proposals)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), webhook = %reviews.address()?, admin = %admin.address()?, "listening");
    tasks.spawn("admin", admin.serve(MAX_ADMIN_CONNECTIONS));
    let mut reviews = tokio::spawn(reviews.serve(MAX_CONNECTIONS));

    let delay = tokio::select! {
        _ = terminate.recv() => args.shutdown_delay,
        _ = interrupt.recv() => Duration::ZERO,
        name = tasks.first_to_end() => bail!("the {name} task died"),
        _ = &mut reviews => bail!("the webhook listener died"),
    };
    // Endpoints are removed some time after SIGTERM, and until then reviews keep coming.
    state.set_draining();
    tracing::info!("shutting down");
    tokio::select! {
        () = sleep(delay) => {}
        _ = interrupt.recv() => {}
    }
    stop.cancel();
    if timeout(DRAIN_DEADLINE, reviews).await.is_err() {
        tracing::warn!("some requests were still open at the deadline");
    }
    drop(tasks);
    shutdown.say().await;
    Ok(())
}
