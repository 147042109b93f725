//! What `injectNatively` adds to a job pod's creation, in a small namespace and in one full of accounts.

use std::time::Instant;

use serde_json::{Value, json};

use crate::lineup::control_plane;
use crate::measure::Samples;
use crate::report::{Bound, Report, table};
use crate::support::fixtures::{self, Merge, RUNNER, is_injected};
use crate::support::{Cluster, eventually, repository};
use crate::webhooks::RunnerGate;
use crate::workload::{self, JOB_NAMESPACE};

const VARIABLES: usize = 150;
const WARM_UP: usize = 20;
const JOBS: usize = 200;
const AT_ONCE: usize = 30;
/// The project of `workload::job`.
const PROJECT: usize = 158;
/// How many accounts and projects there are.
const SIZES: [(usize, usize); 3] = [(0, 0), (1000, 50), (1000, 1000)];

pub fn run(report: &mut Report) {
    let job = workload::job(VARIABLES);
    let rows = SIZES.map(|(accounts, projects)| {
        let [webhook, native] = [false, true].map(|natively| install(natively, accounts, projects));
        let account = if projects == 0 { "ci-job".into() } else { format!("project-{PROJECT}") };
        let create = |cluster: &Cluster, name: String| {
            let (api, pod, started) = (cluster.api.acting_as(RUNNER), job.clone().named(&name), Instant::now());
            let created = api.create_pod(JOB_NAMESPACE, &pod);
            let is_right = is_injected(&created.body) && created.body["spec"]["serviceAccountName"] == *account;
            is_right.then(|| started.elapsed().as_secs_f64() * 1000.0)
        };
        let name = |number: usize| format!("runner-a-project-{PROJECT}-concurrent-0-{number}");
        let mut millis = [Samples::default(), Samples::default()];
        for round in 0..WARM_UP + JOBS {
            for (samples, (cluster, _)) in millis.iter_mut().zip([&webhook, &native]) {
                let took = create(cluster, name(round)).expect("the job was not injected");
                if round >= WARM_UP {
                    samples.push(took);
                }
            }
        }
        let passed = std::thread::scope(|scope| {
            let (create, name, cluster) = (&create, &name, &native.0);
            let threads: Vec<_> =
                (0..AT_ONCE).map(|index| scope.spawn(move || create(cluster, name(1000 + index)))).collect();
            threads.into_iter().filter_map(|thread| thread.join().unwrap()).count()
        });
        let [without, with] = millis.map(|samples| samples.median());
        let size = format!("{accounts} accounts and {projects} projects");
        report.target(
            &format!("Jobs that pass of {AT_ONCE} at once, {size}"),
            passed as f64,
            Bound::AtLeast(AT_ONCE as f64),
        );
        [size, format!("{without:.1}"), format!("{with:.1}"), format!("{:.2}", with / without), passed.to_string()]
    });
    println!("\n{JOBS} job pods of {VARIABLES} variables each, with the server up.");
    table(["Added", "Webhook, ms", "`injectNatively`, ms", "Ratio", "Passed at once"], rows);
}

fn install(natively: bool, accounts: usize, projects: usize) -> (Cluster, RunnerGate) {
    let cluster = control_plane();
    let ids = PROJECT..;
    for id in ids.clone().take(accounts) {
        cluster.add_account(&fixtures::account(JOB_NAMESPACE, &format!("project-{id}")));
    }
    let mut policy: Value = serde_saphyr::from_str(&crate::support::shipped_policy()).unwrap();
    policy["injectNatively"] = json!(natively);
    policy["pools"][0]["jobs"]["projects"] =
        ids.take(projects).map(|id| json!({"id": id, "serviceAccount": format!("project-{id}")})).collect();
    let values = json!({"policy": policy, "webhook": {"url": format!("https://127.0.0.1:{}", cluster.webhook_port)}});
    let (chart, values) = (repository().join("manifests/chart"), cluster.write("values.json", &values.to_string()));
    let [chart, values] = [&chart, &values].map(|path| path.to_str().unwrap());
    cluster.helm(&["install", "runner-gate", chart, "--create-namespace", "--values", values]);
    let gate = RunnerGate::start(&cluster, &policy.to_string());
    if natively {
        cluster.wait_for_mutating_policies();
    }
    eventually("injection", || {
        is_injected(&cluster.api.acting_as(RUNNER).try_pod(JOB_NAMESPACE, &fixtures::job()).ok())
    });
    (cluster, gate)
}
