//! What creating a pod costs through a real API server: a job's time, and a bystander's CPU.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::lineup::Lineup;
use crate::measure::{Samples, cpu_time};
use crate::report::{Bound, Report, table};
use crate::support::Cluster;
use crate::support::fixtures::{self, DEVELOPER, Merge, RUNNER, is_injected};
use crate::workload::{self, JOB_NAMESPACE, USUAL_VARIABLES};

const WARM_UP: usize = 30;
const JOBS: usize = 1000;
/// Enough for many of the API server's garbage collections, which are a good part of its CPU.
const BYSTANDERS: usize = 6000;
const BYSTANDERS_A_TURN: usize = 200;

/// One control plane, and what it has been measured to do.
struct Contender<'c> {
    name: &'static str,
    cluster: &'c Cluster,
    created: usize,
    calls_before: f64,
    millis: Samples,
    /// The API server's, in each turn.
    cpu_seconds: Vec<f64>,
}

pub fn run(report: &mut Report) {
    let lineup = Lineup::start();
    lineup.check();
    bystanders(&lineup, report);
    jobs(&lineup, report);
    for (name, cluster) in lineup.injectors() {
        assert_eq!(cluster.missed_calls(), 0.0, "{name} missed calls");
    }
}

fn jobs(lineup: &Lineup, report: &mut Report) {
    let job = workload::job(USUAL_VARIABLES);
    let mut contenders = Contender::of_all(lineup);
    let mut order: Vec<usize> = (0..contenders.len()).collect();
    for round in 0..WARM_UP + JOBS {
        // An API server is still busy for a moment after it answers, so none may always follow the same one.
        fastrand::shuffle(&mut order);
        for index in &order {
            let contender = &mut contenders[*index];
            let (pod, took) = contender.create(RUNNER, JOB_NAMESPACE, &job);
            assert_eq!(is_injected(&pod), *index > 0, "{}", contender.name);
            if round >= WARM_UP {
                contender.millis.push(took.as_secs_f64() * 1000.0);
            }
        }
    }
    println!("\n{JOBS} job pods each.");
    let rows = contenders.iter().map(|contender| {
        let [median, p90] = [0.5, 0.9].map(|fraction| format!("{:.2}", contender.millis.quantile(fraction)));
        [contender.name.to_owned(), median, p90, format!("{:.0}", contender.calls_a_pod())]
    });
    table(["Installed", "Median, ms", "p90, ms", "Webhook calls a pod"], rows);

    let median = |name: &str| Contender::named(&contenders, name).millis.median();
    let against = |name: &str| median("runner-gate") / median(name);
    report.target("Creating a job pod: runner-gate ÷ the floor", against("The floor"), Bound::AtMost(1.1));
}

fn bystanders(lineup: &Lineup, report: &mut Report) {
    let pod = fixtures::nginx();
    let mut contenders = Contender::of_all(lineup);
    // They have runner-gate's filter, so they would only repeat its figure.
    contenders.retain(|contender| !["The floor", "OPA"].contains(&contender.name));
    contenders.insert(1, Contender::new("Filters that say `false`", &lineup.false_filters));
    for round in 0..=BYSTANDERS / BYSTANDERS_A_TURN {
        for contender in &mut contenders {
            let before = cpu_time(&contender.cluster.api_server);
            let is_warm = round > 0;
            for _ in 0..if is_warm { BYSTANDERS_A_TURN } else { WARM_UP } {
                let (_, took) = contender.create(DEVELOPER, "apps", &pod);
                contender.millis.push(took.as_secs_f64() * 1000.0);
            }
            if is_warm {
                contender.cpu_seconds.push((cpu_time(&contender.cluster.api_server) - before).as_secs_f64());
            }
        }
    }
    println!("\n{BYSTANDERS} bystander pods each.");
    let total = |contender: &Contender<'_>| contender.cpu_seconds.iter().sum::<f64>();
    let relative = |contender: &Contender<'_>| total(contender) / total(&contenders[0]);
    let rows = contenders.iter().map(|contender| {
        [
            contender.name.to_owned(),
            format!("{:.2}", total(contender) * 1000.0 / BYSTANDERS as f64),
            format!("{:.2}", relative(contender)),
            format!("{:.2}", contender.millis.median()),
            format!("{:.0}", contender.calls_a_pod()),
        ]
    });
    table(["Installed", "API server's CPU a pod, ms", "÷ nothing", "Median, ms", "Webhook calls a pod"], rows);

    let gate = Contender::named(&contenders, "runner-gate");
    report.target("Bystanders: webhook calls", gate.calls(), Bound::AtMost(0.0));
    report.target("Bystanders: API server's CPU ÷ with nothing installed", relative(gate), Bound::AtMost(1.3));
    let native = Contender::named(&contenders, "runner-gate, `injectNatively`");
    let ratios: Samples =
        native.cpu_seconds.iter().zip(&gate.cpu_seconds).map(|(with, without)| with / without).collect();
    report.target_of_turns(
        "Bystanders: API server's CPU with `injectNatively` ÷ without",
        &ratios,
        Bound::AtMost(1.05),
    );
}

impl<'c> Contender<'c> {
    /// The first has nothing installed.
    fn of_all(lineup: &'c Lineup) -> Vec<Self> {
        let all = [("Nothing", &lineup.nothing)].into_iter().chain(lineup.injectors());
        all.map(|(name, cluster)| Self::new(name, cluster)).collect()
    }

    fn new(name: &'static str, cluster: &'c Cluster) -> Self {
        let calls_before = cluster.webhook_calls();
        Self { name, cluster, created: 0, calls_before, millis: Samples::default(), cpu_seconds: Vec::new() }
    }

    fn named<'t>(contenders: &'t [Self], name: &str) -> &'t Self {
        contenders.iter().find(|contender| contender.name == name).unwrap()
    }

    fn create(&mut self, user: &str, namespace: &str, pod: &Value) -> (Value, Duration) {
        self.created += 1;
        let pod = pod.clone().named(&format!("{}-{}", pod["metadata"]["name"].as_str().unwrap(), self.created));
        let api = self.cluster.api.acting_as(user);
        let started = Instant::now();
        (api.create_pod(namespace, &pod).ok(), started.elapsed())
    }

    fn calls(&self) -> f64 {
        self.cluster.webhook_calls() - self.calls_before
    }

    fn calls_a_pod(&self) -> f64 {
        self.calls() / self.created as f64
    }
}
