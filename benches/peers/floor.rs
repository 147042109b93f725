//! The least that a webhook can do: read the body and return a canned patch. It has runner-gate's
//! runtime, TLS and HTTP stack, and none of its parsing, limits, logging or metrics.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::http::header;
use axum::routing::post;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::BufReader;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// Makes the benchmark's own binary the floor, so that it is a process to measure like the others.
pub const FLAG: &str = "--floor";

/// Serves `patch`, which is in base64, with the `tls.crt` and `tls.key` of the working directory.
pub fn serve(port: u16, patch: &str) {
    let patch: Arc<str> = patch.into();
    let respond = async move |review: Bytes| ([(header::CONTENT_TYPE, "application/json")], answer(&review, &patch));
    let router = Router::new().route("/mutate", post(respond));
    let acceptor = acceptor();
    let accept = async move {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            let handshake = acceptor.accept(BufReader::with_capacity(16 << 10, stream));
            let service = TowerToHyperService::new(router.clone());
            tokio::spawn(async move {
                let stream = TokioIo::new(handshake.await.ok()?);
                http1::Builder::new().serve_connection(stream, service).await.ok()
            });
        }
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    runtime.block_on(runtime.spawn(accept)).unwrap()
}

fn answer(review: &[u8], patch: &str) -> String {
    // An answer must repeat the uid, which the API server writes first.
    let head = String::from_utf8_lossy(&review[..review.len().min(128)]);
    let uid = head.split_once(r#""uid":""#).and_then(|(_, rest)| rest.split('"').next()).unwrap();
    format!(
        r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{{"uid":"{uid}","allowed":true,"patchType":"JSONPatch","patch":"{patch}"}}}}"#
    )
}

fn acceptor() -> TlsAcceptor {
    let (certificate, key) = (CertificateDer::from_pem_file("tls.crt"), PrivateKeyDer::from_pem_file("tls.key"));
    let builder = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = builder.with_single_cert(vec![certificate.unwrap()], key.unwrap()).unwrap();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    TlsAcceptor::from(Arc::new(config))
}
