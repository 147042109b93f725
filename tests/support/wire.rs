//! Talks to the webhook's port directly, byte by byte where a test needs it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::cluster::Cluster;

pub type Stream = StreamOwned<ClientConnection, TcpStream>;

#[derive(Clone)]
pub struct Tls(Arc<ClientConfig>);

impl Tls {
    pub fn trusting(pem: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        Self(Arc::new(
            builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth(),
        ))
    }

    /// Trusts what the API server trusts.
    pub fn of(cluster: &Cluster) -> Self {
        Self::trusting(&cluster.ca_bundle())
    }

    pub fn connect(&self, port: u16) -> io::Result<Stream> {
        let mut socket = TcpStream::connect(("127.0.0.1", port))?;
        socket.set_nodelay(true)?;
        let mut session = ClientConnection::new(self.0.clone(), "127.0.0.1".try_into().unwrap()).unwrap();
        session.complete_io(&mut socket)?;
        Ok(StreamOwned::new(session, socket))
    }

    pub fn send_head(stream: &mut Stream, path: &str, length: usize) -> io::Result<()> {
        stream.write_all(head(path, length).as_bytes())
    }

    pub fn read_response(stream: &mut Stream) -> io::Result<(u16, String)> {
        let mut reader = BufReader::new(stream);
        let lines = reader.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let head: Vec<String> = lines.collect::<io::Result<_>>()?;
        let code =
            head.first().and_then(|line| line.split(' ').nth(1)?.parse().ok()).ok_or(io::ErrorKind::UnexpectedEof)?;
        let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        Ok((code, String::from_utf8(body).unwrap()))
    }
}

impl Cluster {
    pub fn ca_bundle(&self) -> String {
        let configuration = self.api.get(Self::MUTATING).ok();
        let encoded = configuration["webhooks"][0]["clientConfig"]["caBundle"].as_str().unwrap_or_default();
        String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
    }
}

fn head(path: &str, length: usize) -> String {
    format!(
        "POST {path}?timeout=2s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n"
    )
}

pub fn post(stream: &mut Stream, path: &str, body: &[u8]) -> io::Result<(u16, String)> {
    stream.write_all(&[head(path, body.len()).as_bytes(), body].concat())?;
    Tls::read_response(stream)
}
