//! Sends reviews straight to a webhook over keep-alive connections, and checks every answer.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::measure::{Samples, cpu_time};
use crate::support::{Process, Tls, post};
use crate::workload::{Review, Stamped};

pub const CONNECTIONS: usize = 16;
const ROUNDS: usize = 15;
/// The kernel reports CPU time in steps of 10 ms.
const TURN: Duration = Duration::from_secs(1);

pub struct Endpoint<'p> {
    pub process: &'p Process,
    pub port: u16,
    pub prefix: &'static str,
    pub tls: Tls,
}

/// A webhook and what it is sent, with the figures of each round so far.
pub struct Load<'p> {
    pub endpoint: Endpoint<'p>,
    exchanges: Vec<Exchange>,
    connections: usize,
    /// In the order of the rounds.
    cpu_micros: Vec<f64>,
    pub per_second: Samples,
    pub median_micros: Samples,
    pub p99_micros: Samples,
}

#[derive(Clone)]
struct Exchange {
    path: String,
    review: Stamped,
    answer: Stamped,
}

impl Endpoint<'_> {
    pub fn ask(&self, review: &Review) -> String {
        let mut stream = self.tls.connect(self.port).unwrap();
        let (status, answer) = post(&mut stream, &self.path(review), review.body.text.as_bytes()).unwrap();
        assert_eq!(status, 200, "{answer}");
        answer
    }

    fn path(&self, review: &Review) -> String {
        [self.prefix, review.route].concat()
    }
}

impl<'p> Load<'p> {
    /// Each later answer must equal the one that its review gets now, but for the uid.
    pub fn new(endpoint: Endpoint<'p>, reviews: &[&Review], connections: usize) -> Self {
        let exchanges = reviews.iter().map(|review| Exchange {
            path: endpoint.path(review),
            review: review.body.clone(),
            answer: Stamped::new(endpoint.ask(review)),
        });
        let exchanges = exchanges.collect();
        let [per_second, median_micros, p99_micros] = Default::default();
        Self { endpoint, exchanges, connections, cpu_micros: Vec::new(), per_second, median_micros, p99_micros }
    }

    pub fn cpu_micros(&self) -> Samples {
        self.cpu_micros.iter().copied().collect()
    }

    /// Compares within each round, since the machine's speed changes between them.
    pub fn cpu_against(&self, other: &Self) -> Samples {
        self.cpu_micros.iter().zip(&other.cpu_micros).map(|(own, other)| own / other).collect()
    }

    /// Sends the reviews in turn while `goes_on` holds for their serial number. Gives each round trip in µs.
    pub fn send_while(&self, serials: &AtomicU32, goes_on: impl Fn(u32) -> bool + Sync) -> Samples {
        let connection = || {
            let mut stream = self.endpoint.tls.connect(self.endpoint.port).unwrap();
            let mut exchanges = self.exchanges.clone();
            let take_serial = |next: u32| goes_on(next).then_some(next + 1);
            let mut round_trips = Vec::new();
            while let Ok(serial) = serials.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_serial) {
                let Exchange { path, review, answer } = &mut exchanges[serial as usize % self.exchanges.len()];
                let body = review.numbered(serial).as_bytes();
                let sent = Instant::now();
                let (status, received) = post(&mut stream, path, body).unwrap();
                round_trips.push(sent.elapsed().as_secs_f64() * 1e6);
                assert_eq!((status, received.as_str()), (200, answer.numbered(serial)));
            }
            round_trips
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..self.connections).map(|_| scope.spawn(connection)).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        })
    }

    fn send_for(&self, duration: Duration) -> Samples {
        let end = Instant::now() + duration;
        self.send_while(&AtomicU32::new(0), |_| Instant::now() < end)
    }

    fn take_turn(&mut self) {
        let (started, cpu_before) = (Instant::now(), cpu_time(self.endpoint.process));
        let round_trips = self.send_for(TURN);
        let count = round_trips.count() as f64;
        self.per_second.push(count / started.elapsed().as_secs_f64());
        self.cpu_micros.push((cpu_time(self.endpoint.process) - cpu_before).as_secs_f64() * 1e6 / count);
        self.median_micros.push(round_trips.median());
        self.p99_micros.push(round_trips.quantile(0.99));
    }
}

/// Warms each load up, then gives them turns, so that a slow spell of the machine falls on all alike.
pub fn interleave(loads: &mut [Load<'_>]) {
    for load in &*loads {
        load.send_for(TURN / 2);
    }
    for _ in 0..ROUNDS {
        loads.iter_mut().for_each(Load::take_turn);
    }
}
