//! Whether a decision slows down, and how much memory it takes, on the largest cluster that Kubernetes supports.

use std::hint::black_box;
use std::time::{Duration, Instant};

use runner_gate::harness::{Engine, Route};
use serde_json::{Value, json};

use crate::load::{self, CONNECTIONS, Load};
use crate::measure::{Samples, peak_mib};
use crate::report::{Bound, Report, table};
use crate::support::fixtures::{self, Merge};
use crate::support::{Cluster, shipped_policy};
use crate::webhooks::RunnerGate;
use crate::workload::{self, MANY_POOLS, Review, USUAL_VARIABLES};

const NODES: usize = 5000;
const ACCOUNTS: usize = 10_000;
const ACCOUNTS_A_NAMESPACE: usize = 20;
const ENGINE_ROUNDS: usize = 21;
const ENGINE_TURN: Duration = Duration::from_millis(20);

pub fn run(report: &mut Report) {
    let (small, large) = (fixtures::cluster(), fixtures::cluster());
    let (nodes, accounts): (Vec<Value>, Vec<Value>) =
        ((0..NODES).map(node).collect(), (0..ACCOUNTS).map(account).collect());
    populate(&large, &nodes, &accounts);
    let job = Review::of_job(&small, USUAL_VARIABLES);

    let policies = [shipped_policy(), workload::policy_of_many_pools()];
    let gates = [RunnerGate::start(&small, &policies[0]), RunnerGate::start(&large, &policies[1])];
    let synced_mib = gates.each_ref().map(|gate| peak_mib(&gate.server.process));
    let mut loads = gates.each_ref().map(|gate| {
        workload::assert_injected("runner-gate", &job.patched(&gate.endpoint().ask(&job)));
        Load::new(gate.endpoint(), &[&job], CONNECTIONS)
    });
    load::interleave(&mut loads);
    let loaded_mib = gates.each_ref().map(|gate| peak_mib(&gate.server.process));

    let engines = [engine(&policies[0], &[], &[]), engine(&policies[1], &nodes, &accounts)];
    let others = [Review::of_intruder, Review::of_pod_tolerating_one_pool, Review::of_tolerant_pod];
    let [rejection, steering, steering_off_all] = others.map(|review| engine_micros(&engines, &review(&small)));
    let injection = engine_micros(&engines, &job);
    let cpu = loads.each_ref().map(|load| load.cpu_micros().median());

    let node_kilobytes = nodes[0].to_string().len() as f64 / 1000.0;
    println!("\n{NODES} nodes of {node_kilobytes:.0} KB, {ACCOUNTS} service accounts and {MANY_POOLS} pools.");
    let rows = [
        ("Server's CPU for an injection, µs", cpu),
        ("Engine alone: an injection, µs", injection),
        ("Engine alone: a rejection, µs", rejection),
        ("Engine alone: steering a pod off one pool, µs", steering),
        ("Engine alone: steering a pod off every pool, µs", steering_off_all),
        ("Peak memory after the first sync, MiB", synced_mib),
        ("Peak memory after the load, MiB", loaded_mib),
    ];
    let rows = rows.map(|(measure, [small, large])| {
        [measure.to_owned(), format!("{small:.1}"), format!("{large:.1}"), format!("{:.2}", large / small)]
    });
    table(["Measure", "Small", "Large", "Large ÷ small"], rows);

    report.target("Large cluster: peak memory, MiB", loaded_mib[1], Bound::AtMost(48.0));
}

/// A cloud's node, with the 50 images that a kubelet reports. Half of the nodes are in some team's pool.
fn node(index: usize) -> Value {
    let name = format!("ip-10-0-{}-{}.eu-west-1.compute.internal", index / 250, index % 250);
    let pool = format!("dedicated=team-{}", 1 + index / 2 % (MANY_POOLS - 1));
    let taint = format!("{pool}:NoSchedule");
    let mut labels: Vec<String> =
        (0..16).map(|label| format!("node.example.com/property-{label}=value-{index}")).collect();
    let is_dedicated = index.is_multiple_of(2);
    labels.extend(is_dedicated.then_some(pool));
    let labels: Vec<&str> = labels.iter().map(String::as_str).collect();
    let images = (0..50).map(|image: usize| {
        let repository = format!("registry.example.com/team/image-{image}");
        json!({
            "names": [format!("{repository}@sha256:{image:064x}"), format!("{repository}:v1.2.3")],
            "sizeBytes": 123_456_789,
        })
    });
    fixtures::node(&name, "amd64", &labels, is_dedicated.then_some(taint.as_str()).as_slice())
        .with(json!({"status": {"images": images.collect::<Value>()}}))
}

fn account(index: usize) -> Value {
    fixtures::account(&format!("team-{}", index / ACCOUNTS_A_NAMESPACE), &format!("application-{index}"))
        .with(json!({"imagePullSecrets": [{"name": "registry"}]}))
}

fn populate(cluster: &Cluster, nodes: &[Value], accounts: &[Value]) {
    let api = &cluster.api;
    let add_accounts = |accounts: &[Value]| {
        let namespace = accounts[0]["metadata"]["namespace"].as_str().unwrap();
        api.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).ok();
        for account in accounts {
            api.send("POST", &format!("/api/v1/namespaces/{namespace}/serviceaccounts"), account).ok();
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| accounts.chunks(ACCOUNTS_A_NAMESPACE).for_each(add_accounts));
        for half in nodes.chunks(NODES / 2) {
            scope.spawn(move || half.iter().for_each(|node| drop(api.send("POST", "/api/v1/nodes", node).ok())));
        }
    });
}

/// An engine that knows these objects besides the fixtures' own.
fn engine(policy: &str, nodes: &[Value], accounts: &[Value]) -> Engine {
    let list =
        |own: &[Value], more: &[Value]| serde_json::to_string(&own.iter().chain(more).collect::<Vec<_>>()).unwrap();
    Engine::new(policy.as_bytes(), &list(&fixtures::nodes(), nodes), &list(&fixtures::accounts(), accounts)).unwrap()
}

/// From the review's bytes to the answer's, with no TLS or HTTP to hide a slowdown.
fn engine_micros(engines: &[Engine; 2], review: &Review) -> [f64; 2] {
    let route = if review.route == "/mutate" { Route::Mutate } else { Route::Validate };
    let answer = |engine: &Engine| engine.review(route, black_box(review.body.text.as_bytes()), None).unwrap();
    for engine in engines {
        let response = serde_json::from_slice::<Value>(&answer(engine)).unwrap()["response"].take();
        assert!(response["patch"].is_string() || response["allowed"] == false, "nothing was decided: {response}");
    }
    let mut micros: [Samples; 2] = Default::default();
    for _ in 0..ENGINE_ROUNDS {
        for (engine, micros) in engines.iter().zip(&mut micros) {
            let (started, mut count) = (Instant::now(), 0.0);
            while started.elapsed() < ENGINE_TURN {
                black_box(answer(engine));
                count += 1.0;
            }
            micros.push(started.elapsed().as_secs_f64() * 1e6 / count);
        }
    }
    micros.map(|micros| micros.median())
}
