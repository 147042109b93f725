//! `runner-gate serve`: starts the listeners and the background tasks, and stops them in order.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
    ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{Id, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Exit;
use super::options::{self, Connection};
use crate::cluster::certificates::{self, Source};
use crate::cluster::registration::signal_changes;
use crate::cluster::{Cluster, DEFAULT_NAME, Installation, backstop, facts, filters, scan, self_check};
use crate::decide::{Accounts, Nodes};
use crate::files::{self, Poller, TlsFiles};
use crate::server::{self, Address, Listener};
use crate::state::State;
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
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    scan_interval: Duration,
    /// How long to keep serving after SIGTERM, while the Service stops sending here
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
    shutdown_delay: Duration,
    #[command(flatten)]
    connection: Connection,
}

/// Tasks that are meant to run for ever. If one ends, so does the process, and Kubernetes restarts it.
/// They stay on the main thread, where reading a long list delays no review.
#[derive(Default)]
struct Tasks {
    running: JoinSet<()>,
    names: HashMap<Id, &'static str>,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let in_pod = || Some(std::fs::read_to_string(POD_NAMESPACE_FILE).ok()?.trim().to_owned());
    let namespace = args.namespace.clone().or_else(in_pod).unwrap_or_else(|| DEFAULT_NAME.to_owned());
    let policy_poller = Poller::new(vec![args.policy.clone()]);
    let policy = files::load_policy(&args.policy, &namespace)?;
    let cluster =
        args.connection.connect(Installation { name: args.name.clone(), namespace: namespace.clone() }).await?;
    let state = Arc::new(State::new(policy, Telemetry::install()?));

    let mut tasks = Tasks::default();
    tasks.spawn("policy", files::reload_policy(args.policy.clone(), policy_poller, namespace, Arc::clone(&state)));
    let result = serve(&args, &cluster, &state, tasks).await;
    state.telemetry.flush();
    result.map(|()| Exit::Fine)
}

async fn serve(args: &Args, cluster: &Cluster, state: &Arc<State>, mut tasks: Tasks) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let (router, tls) =
        (server::review_router(Arc::clone(state), cluster.clone()), server::tls_acceptor(Arc::clone(state))?);
    let reviews = Listener::bind(&args.listen, Arc::clone(state), router, Some(tls), stop.clone()).await?;
    let router = server::admin_router(Arc::clone(state));
    let admin = Listener::bind(&args.admin_listen, Arc::clone(state), router, None, CancellationToken::new()).await?;

    let changes = watch::Sender::new(());
    start_certificate_tasks(args, cluster, state, &changes, &mut tasks)?;
    start_cluster_tasks(args, cluster, state, &changes, &mut tasks);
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
    Ok(())
}

fn start_certificate_tasks(
    args: &Args,
    cluster: &Cluster,
    state: &Arc<State>,
    changes: &watch::Sender<()>,
    tasks: &mut Tasks,
) -> anyhow::Result<()> {
    let installation = &cluster.installation;
    let source = match args.tls_cert.clone().zip(args.tls_key.clone()) {
        None => {
            let secrets = cluster.within::<Secret>(&installation.namespace);
            tasks.spawn(
                "secret",
                signal_changes(secrets, installation.child("tls"), Arc::clone(state), changes.clone()),
            );
            Source::Secret { lifetime: args.cert_lifetime }
        }
        Some((certificate, key)) => {
            let files = TlsFiles { certificate, key, ca: args.tls_ca.clone() };
            let (poller, stored) = (files.poller(), files.load().context("--tls-cert")?);
            let (publisher, loaded) = watch::channel(stored.clone());
            tasks.spawn("certificate files", files.reload(poller, Arc::clone(state), publisher));
            if args.tls_ca.is_none() {
                state.set_certificate(stored.pair);
                return Ok(());
            }
            Source::Files(loaded)
        }
    };
    tasks.spawn("certificate", certificates::maintain(cluster.clone(), Arc::clone(state), source, changes.subscribe()));
    Ok(())
}

fn start_cluster_tasks(
    args: &Args,
    cluster: &Cluster,
    state: &Arc<State>,
    changes: &watch::Sender<()>,
    tasks: &mut Tasks,
) {
    let installation = &cluster.installation;
    macro_rules! watch_for_changes {
        ($kind:ty, $name:expr) => {
            tasks.spawn(
                "registration",
                signal_changes(cluster.all::<$kind>(), $name, Arc::clone(state), changes.clone()),
            )
        };
    }
    watch_for_changes!(MutatingWebhookConfiguration, installation.mutating_configuration());
    watch_for_changes!(ValidatingWebhookConfiguration, installation.name.clone());
    watch_for_changes!(ValidatingAdmissionPolicy, installation.child("backstop"));
    watch_for_changes!(ValidatingAdmissionPolicyBinding, installation.child("backstop"));
    tasks.spawn("nodes", facts::watch::<Nodes>(cluster.clone(), Arc::clone(state)));
    tasks.spawn("accounts", facts::watch::<Accounts>(cluster.clone(), Arc::clone(state)));
    tasks.spawn("filters", filters::maintain(cluster.clone(), Arc::clone(state), changes.subscribe()));
    tasks.spawn("backstop", backstop::maintain(cluster.clone(), Arc::clone(state), changes.subscribe()));
    if !args.self_check_interval.is_zero() {
        tasks.spawn("self-check", self_check::repeat(cluster.clone(), Arc::clone(state), args.self_check_interval));
    }
    if !args.scan_interval.is_zero() {
        tasks.spawn("scan", scan::repeat(cluster.clone(), Arc::clone(state), args.scan_interval));
    }
}

impl Tasks {
    fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + 'static) {
        self.names.insert(self.running.spawn_local(task).id(), name);
    }

    async fn first_to_end(&mut self) -> &'static str {
        let id =
            self.running.join_next_with_id().await.map(|ended| ended.map_or_else(|error| error.id(), |(id, ())| id));
        id.and_then(|id| self.names.get(&id).copied()).unwrap_or("last")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_is_named() {
        let first = tokio::task::LocalSet::new()
            .run_until(async {
                let mut tasks = Tasks::default();
                tasks.spawn("healthy", std::future::pending());
                tasks.spawn("doomed", async { panic!("a bug") });
                tasks.first_to_end().await
            })
            .await;
        assert_eq!(first, "doomed");
    }
}
