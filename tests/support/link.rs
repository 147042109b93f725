//! The network between a replica and the real API server, with faults that a test can switch on.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use super::cluster::Cluster;
use super::process::{Process, free_port, tool, wait_for};

pub struct Link {
    /// The flag that sends a replica through it.
    pub flag: String,
    port: u16,
    faults: Arc<Faults>,
    _proxy: Process,
}

#[derive(Default)]
struct Faults {
    accepted: AtomicUsize,
    /// Connections before this one pass nothing, and stay open.
    first_live: AtomicUsize,
    garbled: Mutex<Option<(String, String)>>,
    closed: AtomicBool,
}

impl Link {
    /// `kubectl proxy` takes the TLS off.
    pub fn to(cluster: &Cluster) -> Self {
        let (port, proxy_port, faults) = (free_port(), free_port(), Arc::<Faults>::default());
        let mut command = Command::new(tool("kubectl"));
        command.args(["proxy", &format!("--port={proxy_port}")]).stdout(Stdio::null());
        command.env("KUBECONFIG", cluster.kubeconfig_of("runner-gate", "runner-gate"));
        let proxy = Process::spawn(&mut command, cluster.dir().join("proxy.log"));
        wait_for("kubectl proxy", || TcpStream::connect(("127.0.0.1", proxy_port)));

        let (listener, shared) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), faults.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.closed.load(Ordering::Acquire)) {
                let number = shared.accepted.fetch_add(1, Ordering::AcqRel);
                let Ok(server) = TcpStream::connect(("127.0.0.1", proxy_port)) else { continue };
                pipe(client.try_clone().unwrap(), server.try_clone().unwrap(), number, shared.clone());
                pipe(server, client, number, shared.clone());
            }
        });
        let kubeconfig = cluster.write_kubeconfig_for(
            &format!("http://127.0.0.1:{port}"),
            "link",
            &cluster.token_of("runner-gate", "runner-gate"),
        );
        Self { flag: format!("--kubeconfig={}", kubeconfig.display()), port, faults, _proxy: proxy }
    }

    /// As a load balancer does when it forgets its connections.
    pub fn silence_open_connections(&self) {
        self.faults.first_live.store(self.faults.accepted.load(Ordering::Acquire), Ordering::Release);
    }

    /// Replaces text, by as many bytes, in watch events only.
    pub fn garble(&self, from: &str, to: &str) {
        assert_eq!(from.len(), to.len());
        *self.faults.garbled.lock().unwrap() = Some((from.into(), to.into()));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.faults.closed.store(true, Ordering::Release);
        // Wakes the accept loop.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn pipe(mut from: TcpStream, mut to: TcpStream, number: usize, faults: Arc<Faults>) {
    let _ = to.set_nodelay(true);
    thread::spawn(move || {
        let is_live = || number >= faults.first_live.load(Ordering::Acquire);
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let event = str::from_utf8(&buffer[..length]).ok().filter(|text| text.contains(r#"{"type":"ADDED""#));
            let garbled =
                event.zip(faults.garbled.lock().unwrap().clone()).map(|(text, (from, to))| text.replace(&from, &to));
            if is_live() && to.write_all(garbled.as_ref().map_or(&buffer[..length], String::as_bytes)).is_err() {
                break;
            }
        }
        if is_live() {
            let _ = to.shutdown(Shutdown::Write);
        }
    });
}
