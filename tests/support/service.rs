//! What kube-proxy does for a Service: each new connection goes to the next endpoint, and stays there.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Service {
    port: u16,
    endpoints: Arc<Mutex<Vec<u16>>>,
    closed: Arc<AtomicBool>,
    clients: Arc<Mutex<Vec<TcpStream>>>,
}

impl Service {
    pub fn listen(port: u16, endpoints: &[u16]) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let endpoints = Arc::new(Mutex::new(endpoints.to_vec()));
        let service = Self { port, endpoints, closed: Arc::default(), clients: Arc::default() };
        let (endpoints, closed, clients) = (service.endpoints.clone(), service.closed.clone(), service.clients.clone());
        thread::spawn(move || {
            for (turn, client) in
                listener.incoming().flatten().take_while(|_| !closed.load(Ordering::Acquire)).enumerate()
            {
                let endpoints = endpoints.lock().unwrap();
                let Some(port) = turn.checked_rem(endpoints.len()).map(|index| endpoints[index]) else { continue };
                if let Ok(server) = TcpStream::connect(("127.0.0.1", port)) {
                    clients.lock().unwrap().push(client.try_clone().unwrap());
                    pipe(client.try_clone().unwrap(), server.try_clone().unwrap());
                    pipe(server, client);
                }
            }
        });
        service
    }

    pub fn set_endpoints(&self, ports: &[u16]) {
        *self.endpoints.lock().unwrap() = ports.to_vec();
    }

    /// Takes no more connections, and ends those that the API server keeps alive.
    pub fn cut(self) {
        self.set_endpoints(&[]);
        for client in self.clients.lock().unwrap().iter() {
            let _ = client.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::Release);
        // Wakes the accept loop.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn pipe(mut from: TcpStream, mut to: TcpStream) {
    let _ = to.set_nodelay(true);
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}
