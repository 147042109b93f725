//! A control plane for each way of injecting a job, so that none pays for another's registration.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::fixtures::{self, DEVELOPER, Merge, RUNNER, is_injected};
use crate::support::{Cluster, eventually, repository, run_in, shipped_policy};
use crate::webhooks::{Peer, RunnerGate};
use crate::workload::{self, JOB_NAMESPACE, Review, USUAL_VARIABLES};

const REGISTRATIONS: &str = "/apis/admissionregistration.k8s.io";

pub struct Lineup {
    _webhooks: ([RunnerGate; 2], RunnerGate, [Peer; 2]),
    pub nothing: Cluster,
    pub runner_gate: Cluster,
    pub many_pools: Cluster,
    /// These two have a copy of runner-gate's registration, filters and all.
    pub floor: Cluster,
    pub opa: Cluster,
    /// One mutating webhook with no match conditions.
    pub unfiltered_opa: Cluster,
    pub cel: Cluster,
    pub both: Cluster,
    pub export: Cluster,
    /// runner-gate's registration with `false` for each filter: the least that filtering can cost.
    pub false_filters: Cluster,
}

impl Lineup {
    pub fn start() -> Self {
        let [nothing, runner_gate, many_pools, floor, opa, unfiltered_opa, cel, both, export, false_filters] =
            [(); 10].map(|()| std::thread::spawn(control_plane)).map(|started| started.join().unwrap());
        let gates = [(&runner_gate, shipped_policy()), (&many_pools, workload::policy_of_many_pools())].map(
            |(cluster, policy)| {
                cluster.install();
                RunnerGate::start(cluster, &policy)
            },
        );
        let answer = gates[0].endpoint().ask(&Review::of_job(&runner_gate, USUAL_VARIABLES));
        let (floor_server, opa_server) = (Peer::floor(&workload::patch_of(&answer)), Peer::opa(100));

        let registration = [Cluster::MUTATING, Cluster::VALIDATING].map(|path| runner_gate.api.get(path).ok());
        for configuration in &registration {
            register(&floor, configuration, &floor_server);
            register(&opa, configuration, &opa_server);
            register(&false_filters, &with_false_filters(configuration), &floor_server);
        }
        let inject = registration[0]["webhooks"][0].clone().with(json!({"matchConditions": null}));
        register(&unfiltered_opa, &registration[0].clone().with(json!({"webhooks": [inject]})), &opa_server);
        let policy = repository().join("benches/peers/policies/inject.cel.yaml");
        cel.kubectl_ok(&["create", "--validate=false", "-f", policy.to_str().unwrap()]);

        let policy = both.install_chart(&repository().join("manifests/chart"), "policy.injectNatively=true");
        let native_gate = RunnerGate::start(&both, &policy);
        export.write("policy.yaml", &policy);
        let exported = run_in(export.dir(), &["export", "--policy=policy.yaml", "--api-version=v1beta1"], b"");
        export.write("export.yaml", &exported.expect(0, &[]).stdout);
        export.kubectl_ok(&["create", "-f", "export.yaml"]);
        [&both, &export].into_iter().for_each(Cluster::wait_for_mutating_policies);

        let _webhooks = (gates, native_gate, [floor_server, opa_server]);
        Self {
            _webhooks,
            nothing,
            runner_gate,
            many_pools,
            floor,
            opa,
            unfiltered_opa,
            cel,
            both,
            export,
            false_filters,
        }
    }

    pub fn injectors(&self) -> [(&'static str, &Cluster); 8] {
        [
            ("The floor", &self.floor),
            ("runner-gate", &self.runner_gate),
            ("runner-gate, 50 pools", &self.many_pools),
            ("runner-gate, `injectNatively`", &self.both),
            ("The export alone", &self.export),
            ("OPA", &self.opa),
            ("OPA, unfiltered", &self.unfiltered_opa),
            ("CEL policy", &self.cel),
        ]
    }

    /// Each must inject the runner's job, and leave the same pod alone when a developer sends it.
    pub fn check(&self) {
        let job = workload::job(USUAL_VARIABLES);
        for (name, cluster) in self.injectors() {
            let sent_by = |user: &str| cluster.api.acting_as(user).try_pod(JOB_NAMESPACE, &job).ok();
            eventually(&format!("{name} to inject"), || is_injected(&sent_by(RUNNER)));
            workload::assert_injected(name, &sent_by(RUNNER));
            assert!(!is_injected(&sent_by(DEVELOPER)), "{name} injected a developer's pod");
        }
    }
}

pub fn control_plane() -> Cluster {
    // On for all, so that the API servers differ only in what is installed.
    let cluster = Cluster::start(&Cluster::MUTATING_POLICY_FLAGS);
    fixtures::nodes().iter().for_each(|node| cluster.add_node(node));
    fixtures::accounts().iter().for_each(|account| cluster.add_account(account));
    cluster
}

fn with_false_filters(configuration: &Value) -> Value {
    let mut copy = configuration.clone();
    for webhook in copy["webhooks"].as_array_mut().unwrap() {
        webhook["matchConditions"] = json!([{"name": "never", "expression": "false"}]);
    }
    copy
}

/// Copies a webhook configuration, and points it at `peer`.
fn register(cluster: &Cluster, configuration: &Value, peer: &Peer) {
    let mut copy = configuration.clone();
    copy["metadata"] = json!({"name": configuration["metadata"]["name"]});
    for webhook in copy["webhooks"].as_array_mut().unwrap() {
        let url = webhook["clientConfig"]["url"].as_str().unwrap();
        let url = peer.url(&url[url.rfind('/').unwrap()..]);
        webhook["clientConfig"] = json!({"url": url, "caBundle": BASE64_STANDARD.encode(&peer.certificate)});
    }
    let resource = copy["kind"].as_str().unwrap().to_lowercase();
    cluster.api.send("POST", &format!("{REGISTRATIONS}/v1/{resource}s"), &copy).ok();
}
