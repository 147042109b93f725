//! Whether pods that are built to be slow can make other reviews time out.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use runner_gate::harness::{Engine, Route};
use serde_json::{Value, json};

use crate::measure::{Samples, peak_mib};
use crate::report::{Bound, Report, table};
use crate::support::fixtures::{self, DEVELOPER, Merge, RUNNER, is_injected, requirement, requiring};
use crate::support::{Cluster, eventually, shipped_policy};
use crate::webhooks::RunnerGate;

const CLIENTS: usize = 16;
const PROBES: usize = 8;
/// Bounds the load if the probes hang.
const MAX_PODS_A_CLIENT: usize = 5000;

pub fn run(report: &mut Report) {
    let nodes: Vec<Value> = (0..200).map(node_without_pool_label).collect();
    let cluster = fixtures::cluster_of(&nodes, &[]);
    // The backstop would refuse an intruder that the webhook missed.
    let mut largest = fixtures::large_policy(199, 5, 25).with(json!({"backstop": false}));
    let shipped: Value = serde_saphyr::from_str(&shipped_policy()).unwrap();
    largest["pools"].as_array_mut().unwrap().push(shipped["pools"][0].clone());
    let gate = RunnerGate::start(&cluster, &shipped_policy());

    let (mut rows, mut misses, mut slowest_walk) = (Vec::new(), 0, 0.0_f64);
    for (policy, pods) in [(&shipped, against_one_pool()), (&largest, against_many_pools())] {
        gate.server.set_policy(&cluster, &policy.to_string());
        let engine = Engine::new(policy.to_string().as_bytes(), &json!(nodes).to_string(), "[]").unwrap();
        for (name, pod) in pods {
            let (millis, (missed_jobs, let_in)) = (engine_millis(&engine, &pod), probe_under_load(&cluster, &pod));
            misses += missed_jobs + let_in;
            slowest_walk = slowest_walk.max(if name.starts_with("992") { millis } else { 0.0 });
            let (pools, kilobytes) = (policy["pools"].as_array().unwrap().len(), pod.to_string().len() / 1000);
            rows.push([
                name.into(),
                pools.to_string(),
                kilobytes.to_string(),
                format!("{millis:.1}"),
                missed_jobs.to_string(),
                let_in.to_string(),
            ]);
        }
    }
    println!("\n{CLIENTS} clients send each pod as a dry run, while {PROBES} jobs and {PROBES} intruders are created.");
    table(["Pod", "Pools", "KB", "One review, ms", "Jobs missed", "Intruders let in"], rows);
    report.target("Costly pods: the one with 992 requirements, ms", slowest_walk, Bound::AtMost(20.0));
    report.target("Costly pods: jobs missed and intruders let in", misses as f64, Bound::AtMost(0.0));
    report.target("Costly pods: calls that the API server gave up on", cluster.missed_calls(), Bound::AtMost(0.0));

    gate.server.set_policy(&cluster, &shipped_policy());
    drop(gate);
    let started = Instant::now();
    let gate = RunnerGate::start(&cluster, &largest.with(json!({"backstop": true})).to_string());
    eventually("the backstop", || cluster.api.get(Cluster::BACKSTOP).ok()["spec"]["validations"].is_array());
    let megabytes = cluster.api.get(Cluster::BACKSTOP).ok()["spec"].to_string().len() as f64 / 1e6;
    println!(
        "\nThe largest policy's backstop is {megabytes:.2} MB, and was stored {} s after the start.",
        started.elapsed().as_secs()
    );
    report.target("The largest policy: peak memory, MiB", peak_mib(&gate.server.process), Bound::AtMost(64.0));
}

/// With 40 labels, as a cloud's nodes have.
fn node_without_pool_label(index: usize) -> Value {
    let labels: Vec<String> = (0..37).map(|label| format!("node.example.com/property-{label}=value-{index}")).collect();
    let labels: Vec<&str> = labels.iter().map(String::as_str).collect();
    fixtures::node(&format!("n{index}"), "amd64", &labels, &["dedicated=gitlab-runner:NoExecute"])
}

fn with_terms(terms: usize, requirements: usize, last: Value) -> Value {
    let absent = |index: usize| requirement(&format!("node.example.com/absent-{index}"), "DoesNotExist", &[]);
    let expressions: Vec<Value> = (1..requirements).map(absent).chain([last]).collect();
    fixtures::tolerate_all().with_spec(requiring(&vec![json!({"matchExpressions": expressions}); terms]))
}

fn tolerating(tolerations: impl Iterator<Item = Value>) -> Value {
    fixtures::nginx().with_spec(json!({"tolerations": tolerations.collect::<Value>()}))
}

fn against_one_pool() -> Vec<(&'static str, Value)> {
    let elsewhere = || requirement("dedicated", "In", &["db"]);
    let padding = (0..3000).map(|index| json!({"key": format!("k{index}"), "operator": "Exists"}));
    vec![
        ("992 requirements, tried on 200 nodes", with_terms(1, 992, elsewhere())),
        ("256 terms, tried on 200 nodes", with_terms(256, 8, elsewhere())),
        ("3,000 tolerations", tolerating(padding.chain([fixtures::ci_toleration()]))),
    ]
}

fn against_many_pools() -> Vec<(&'static str, Value)> {
    let of_team = |index| fixtures::toleration("example.com/team", &format!("team-{}", index % 199), "NoSchedule");
    vec![
        ("The most terms that can be steered", with_terms(40, 1, requirement("b", "Exists", &[]))),
        ("The most tolerations that are judged", tolerating((0..400).map(of_team))),
    ]
}

fn engine_millis(engine: &Engine, pod: &Value) -> f64 {
    let body = fixtures::review(&DEVELOPER.into(), "apps", pod, None).to_string();
    let time = |_| {
        let started = Instant::now();
        engine.review(Route::Mutate, body.as_bytes(), None).unwrap();
        started.elapsed().as_secs_f64() * 1000.0
    };
    (0..21).map(time).collect::<Samples>().median()
}

/// Jobs that were not injected, and intruders that were admitted.
fn probe_under_load(cluster: &Cluster, pod: &Value) -> (usize, usize) {
    let (developer, runner, is_done) =
        (cluster.api.acting_as(DEVELOPER), cluster.api.acting_as(RUNNER), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let calls = cluster.webhook_calls();
        for _ in 0..CLIENTS {
            let turns = (0..MAX_PODS_A_CLIENT).take_while(|_| !is_done.load(Ordering::Relaxed));
            scope.spawn(|| turns.for_each(|_| drop(developer.try_pod("apps", pod))));
        }
        eventually("the load to build up", || cluster.webhook_calls() > calls + 2.0 * CLIENTS as f64);
        let missed =
            (0..PROBES).filter(|_| !is_injected(&runner.try_pod("gitlab-runner", &fixtures::job()).body)).count();
        let let_in = (0..PROBES).filter(|_| developer.try_pod("apps", &fixtures::intruder()).is_ok()).count();
        is_done.store(true, Ordering::Relaxed);
        (missed, let_in)
    })
}
