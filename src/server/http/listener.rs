//! Accepts connections, shakes hands off the accept loop, and drains on shutdown.
//!
//! axum-server does that much. It has no cap on connections that closes the longest idle one, and no count of failed
//! handshakes, which is how a stale CA bundle shows.

use std::io;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::{HeaderValue, header};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connections::{Connections, Slot};
use crate::server::State;
use crate::server::telemetry::Refusal;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// hyper also closes idle connections after this. The API server keeps them for 90 s, and must close first.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_BUFFER_BYTES: usize = 32 << 10;
/// rustls asks for 4 KiB at a time, which would be four system calls for a job's review.
const READ_AHEAD_BYTES: usize = 16 << 10;

/// `HOST:PORT`, or `:PORT` for every address of both IP families.
#[derive(Clone, Debug)]
pub struct Address(String);

/// What every connection of one socket shares.
#[derive(Clone)]
pub struct Listener {
    pub state: Arc<State>,
    pub router: Router,
    pub tls: Option<TlsAcceptor>,
    pub stop: CancellationToken,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if has_port { Ok(Self(text.to_owned())) } else { Err("write HOST:PORT, or :PORT for every address") }
    }
}

impl Address {
    pub async fn bind(&self) -> anyhow::Result<TcpListener> {
        let Self(address) = self;
        let bound = match address.starts_with(':') {
            false => TcpListener::bind(address).await,
            // The kernel may have no IPv6.
            true => match TcpListener::bind(format!("[::]{address}")).await {
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                    TcpListener::bind(format!("0.0.0.0{address}")).await
                }
                bound => bound,
            },
        };
        bound.with_context(|| format!("cannot listen on {address}"))
    }
}

impl Listener {
    /// Serves until told to stop, then finishes the requests that are under way.
    pub async fn serve(self, socket: TcpListener, max_connections: NonZeroUsize) {
        let mut connections = Connections::new(max_connections);
        let tasks = TaskTracker::new();
        while let Some(accepted) = self.stop.run_until_cancelled(socket.accept()).await {
            match accepted {
                Ok((stream, _)) => drop(tasks.spawn(self.clone().connection(stream, connections.admit()))),
                // Out of file descriptors, most likely; spinning would not bring any back.
                Err(error) => {
                    tracing::warn!(%error, "could not accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(socket);
        tasks.close();
        tasks.wait().await;
    }

    async fn connection(self, stream: TcpStream, slot: Slot) {
        let metrics = &self.state.telemetry.metrics;
        // Without it, a small answer can wait 40 ms for an acknowledgement.
        let _ = stream.set_nodelay(true);
        let serve = async {
            let Some(tls) = &self.tls else { return self.http(stream, &slot).await };
            let handshake = tls.accept(BufReader::with_capacity(READ_AHEAD_BYTES, stream));
            match self.stop.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, handshake)).await {
                Some(Ok(Ok(stream))) => self.http(stream, &slot).await,
                Some(_) => metrics.refused(Refusal::Handshake),
                None => {}
            }
        };
        tokio::select! {
            biased;
            () = serve => {}
            () = slot.evicted.cancelled() => metrics.refused(Refusal::Evicted),
        }
    }

    async fn http(&self, stream: impl AsyncRead + AsyncWrite + Unpin, slot: &Slot) {
        let router = TowerToHyperService::new(self.router.clone());
        let service = service_fn(|request| {
            slot.touch();
            let response = router.call(request);
            async {
                let mut response = response.await?;
                // Moves the API server to another replica between two requests, where nothing can be lost.
                if self.state.is_draining() {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, std::convert::Infallible>(response)
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_BUFFER_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        if self.stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            // A peer that goes away is its own business.
            let _ = connection.await;
        }
    }
}

#[derive(derive_more::Debug)]
struct CurrentCertificate(#[debug(skip)] Arc<State>);

impl ResolvesServerCert for CurrentCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.certificate().map(|pair| pair.key)
    }
}

/// Each handshake gets the certificate of that moment.
pub fn tls_acceptor(state: Arc<State>) -> Result<TlsAcceptor, rustls::Error> {
    let builder = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let mut config = builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(CurrentCertificate(state)));
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}
