//! Starts the webhooks that are compared: runner-gate, OPA and the floor.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::floor;
use crate::load::Endpoint;
use crate::support::{Cluster, Process, Scratch, Server, Tls, free_port, repository, tool, wait_for};

pub const OPA: &str = "opa opa=1.17.0";

/// The server with its default flags. Its audit log goes to a pipe, as under a container runtime.
pub struct RunnerGate {
    pub server: Server,
    tls: Tls,
    audit_lines: Arc<AtomicU64>,
}

/// A webhook that needs no cluster.
pub struct Peer {
    process: Process,
    port: u16,
    /// What comes before `/mutate`.
    prefix: &'static str,
    pub certificate: String,
    _dir: Scratch,
}

impl RunnerGate {
    pub fn start(cluster: &Cluster, policy: &str) -> Self {
        Self::start_with(cluster, policy, cluster.webhook_port, &[])
    }

    pub fn start_with(cluster: &Cluster, policy: &str, port: u16, flags: &[&str]) -> Self {
        let (reader, writer) = io::pipe().unwrap();
        let audit_lines = Arc::<AtomicU64>::default();
        let counter = Arc::clone(&audit_lines);
        std::thread::spawn(move || {
            let mut reader = BufReader::with_capacity(64 << 10, reader);
            while reader.skip_until(b'\n').unwrap() > 0 {
                counter.fetch_add(1, Ordering::Relaxed);
            }
        });
        let mut server = Server::spawn_with_stdout(cluster, policy, port, flags, Some(writer.into()));
        server.wait_until_in_use(cluster);
        Self { server, tls: Tls::of(cluster), audit_lines }
    }

    pub fn audit_lines(&self) -> u64 {
        self.audit_lines.load(Ordering::Relaxed)
    }

    pub fn endpoint(&self) -> Endpoint<'_> {
        Endpoint { process: &self.server.process, port: self.server.port, prefix: "", tls: self.tls.clone() }
    }
}

impl Peer {
    /// `patch` is in base64.
    pub fn floor(patch: &str) -> Self {
        let port = free_port();
        let mut command = Command::new(std::env::current_exe().unwrap());
        Self::start(command.args([floor::FLAG, &port.to_string(), patch]), port, "")
    }

    /// `gogc` is Go's setting for how far the heap may grow between collections; its default is 100.
    pub fn opa(gogc: u32) -> Self {
        let port = free_port();
        let mut command = Command::new(tool(OPA));
        command.args(["run", "--server", "--skip-version-check", "--log-level=error"]);
        command.args(["--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"]);
        command.arg(format!("--addr=127.0.0.1:{port}")).arg(repository().join("benches/peers/policies/inject.rego"));
        // The API server offers HTTP/2 only to loopback. In a cluster it speaks HTTP/1.1 to every webhook.
        command.env("GOGC", gogc.to_string()).env("GODEBUG", "http2server=0");
        Self::start(&mut command, port, "/v0/data/webhook")
    }

    fn start(command: &mut Command, port: u16, prefix: &'static str) -> Self {
        let dir = Scratch::new();
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let certificate = serving.cert.pem();
        fs::write(dir.path().join("tls.crt"), &certificate).unwrap();
        fs::write(dir.path().join("tls.key"), serving.signing_key.serialize_pem()).unwrap();
        let mut process =
            Process::spawn(command.current_dir(dir.path()).stdout(Stdio::null()), dir.path().join("peer.log"));
        wait_for("the webhook to listen", || {
            process.assert_running();
            Tls::trusting(&certificate).connect(port)
        });
        Self { process, port, prefix, certificate, _dir: dir }
    }

    pub fn url(&self, route: &str) -> String {
        format!("https://127.0.0.1:{}{}{route}", self.port, self.prefix)
    }

    pub fn endpoint(&self) -> Endpoint<'_> {
        Endpoint { process: &self.process, port: self.port, prefix: self.prefix, tls: Tls::trusting(&self.certificate) }
    }
}
