//! Seeded jobs, made of all that a runner's overwrite variables can set, with runner-gate in each of its states.

use serde_json::{Value, json};

use crate::cases::generated::{Generator, rounds};
use crate::cases::untidy::{can_start, fits};
use crate::native::{NATIVE_RECORD, bare_cluster};
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, repository};

const JOBS_A_STATE: usize = 50;
const POOL_LABELS: [(&str, &str); 2] = [("dedicated", "gitlab-runner"), ("accel", "gpu")];

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Up,
    Down,
    RejectionsSuspended,
    AllSuspended,
}

struct Job {
    project: u32,
    namespace: &'static str,
    pod: Value,
    is_crowded: bool,
}

struct Trial<'c> {
    cluster: &'c Cluster,
    generator: Generator,
    /// The runner is in the first this many pools.
    own_pools: usize,
    is_native: bool,
    /// Jobs that were refused an account, that were held to their pools, and that had a node.
    tally: [usize; 3],
}

fn policy(own_pools: usize, is_native: bool) -> Value {
    let own = json!([{"namespace": "gitlab-runner", "serviceAccount": "gitlab-runner"}]);
    let second = if own_pools == 2 { own.clone() } else { json!([{"namespace": "gpu-runner", "serviceAccount": "*"}]) };
    json!({
        "version": 1,
        "injectNatively": is_native,
        "exceptions": [{"namespace": "apps", "reason": "An add-on, and no way out for jobs"}],
        "pools": [
            {
                "name": "ci", "runners": own,
                "nodes": {"taints": ["dedicated=gitlab-runner:NoExecute"], "label": "dedicated=gitlab-runner", "confine": "privileged"},
                "jobs": {"arch": "amd64", "serviceAccount": "ci-job", "allowedAccounts": [], "projects": [{"id": 158, "serviceAccount": "deployer"}]},
            },
            {"name": "gpu", "runners": second, "nodes": {"taints": ["accel=gpu:NoSchedule"], "label": "accel=gpu", "confine": "all"}},
        ],
    })
}

fn job_of(generator: &mut Generator) -> Job {
    let project = generator.pick(&[158, 200]);
    let namespace =
        generator.pick(&["gitlab-runner", "gitlab-runner", "gitlab-runner", "gitlab-runner", "apps", "ci-job-7"]);
    let mut pod = job().named(&format!("runner-a-project-{project}-concurrent-0-x")).with_spec(json!({
        "hostPID": true,
        "serviceAccountName": generator.pick(&["default", "default", "default", "deployer", "gitlab-runner"]),
    }));
    pod["metadata"]["labels"]["project.runner.gitlab.com/id"] = json!(project.to_string());
    for key in ["pod", "runner-gate/pool", "runner-gate/confined", "runner.gitlab.com/pause-pod"] {
        if generator.one_in(5) {
            pod["metadata"]["labels"][key] =
                json!(generator.pick(&["ci", "gpu", "true", "runner-a-project-158-concurrent-0"]));
        }
    }
    if generator.one_in(3) {
        let entries = [
            "pool:",
            "account:",
            "selector:dedicated",
            "selector:accel",
            "selector:zone",
            "toleration:accel=gpu:NoSchedule",
        ];
        let forged: Vec<&str> = entries.into_iter().filter(|_| generator.one_in(2)).collect();
        pod["metadata"]["annotations"][NATIVE_RECORD] = json!(forged.join(" "));
    }
    if generator.one_in(2) {
        let choices = [
            ("dedicated", "gitlab-runner"),
            ("dedicated", "db"),
            ("accel", "gpu"),
            ("accel", "none"),
            ("zone", "a"),
            ("kubernetes.io/os", "linux"),
        ];
        let (key, value) = generator.pick(&choices);
        pod["spec"]["nodeSelector"] = json!({key: value});
    }
    let tolerations = [
        ci_toleration(),
        toleration("accel", "gpu", "NoSchedule"),
        json!({"key": "accel", "operator": "Exists"}),
        json!({"operator": "Exists"}),
    ];
    pod["spec"]["tolerations"] = tolerations.into_iter().filter(|_| generator.one_in(4)).collect();
    Job { project, namespace, pod, is_crowded: false }
}

/// Each way in which a job could use up the budget of the API server's CEL.
fn crowds() -> Vec<Value> {
    let many: Value = (0..20_000).map(|index| (format!("k{index}"), "")).collect();
    let tolerations: Value = (0..20_000).map(|index| json!({"key": format!("k{index}")})).collect();
    vec![
        json!({"metadata": {"labels": many}}),
        json!({"metadata": {"annotations": many}}),
        json!({"metadata": {"annotations": {"padding": "x".repeat(255 << 10)}}}),
        json!({"spec": {"tolerations": tolerations}}),
    ]
}

impl Job {
    fn may_have(&self, account: &str) -> bool {
        ["default", "ci-job"].contains(&account) || (account == "deployer" && self.project == 158)
    }

    fn selector(&self, key: &str) -> Option<&str> {
        self.pod["spec"]["nodeSelector"][key].as_str()
    }
}

impl Trial<'_> {
    fn is_own(&self, node: &Value) -> bool {
        POOL_LABELS[..self.own_pools].iter().any(|(key, value)| node["metadata"]["labels"][key] == *value)
    }

    fn has_own_node(&self, pod: &Value) -> bool {
        nodes().iter().any(|node| self.is_own(node) && fits(pod, node) && can_start(pod, node))
    }

    fn run(&mut self, state: State) {
        for _ in 0..rounds(JOBS_A_STATE) {
            let job = job_of(&mut self.generator);
            self.judge(&job, state);
        }
        // These are slow, so all are tried only where CEL stands alone.
        let crowds = if state == State::Down { crowds() } else { vec![self.generator.pick(&crowds())] };
        for crowd in crowds {
            let job = job_of(&mut self.generator);
            self.judge(&Job { pod: job.pod.with(crowd), is_crowded: true, ..job }, state);
        }
        let calls = self.cluster.webhook_calls();
        self.cluster.api.acting_as(DEVELOPER).try_pod("gitlab-runner", &nginx()).ok();
        assert_eq!(self.cluster.webhook_calls(), calls, "an unrelated pod made a call");
    }

    fn judge(&mut self, job: &Job, state: State) {
        let answer = self.cluster.api.acting_as(RUNNER).try_pod(job.namespace, &job.pod);
        let shown = json!([
            job.pod["metadata"]["labels"]["runner-gate/pool"],
            job.pod["metadata"]["labels"]["runner-gate/confined"],
            job.pod["metadata"]["annotations"][NATIVE_RECORD],
            job.pod["spec"]["nodeSelector"],
            job.pod["spec"]["tolerations"]
        ]);
        let about = format!(
            "{state:?}, {} pools, native: {}, project {} in {} as {}: {:.900}: {}",
            self.own_pools,
            self.is_native,
            job.project,
            job.namespace,
            job.pod["spec"]["serviceAccountName"],
            shown.to_string(),
            answer.message()
        );
        let is_rejected = answer.is_rejected_for("runner-gate: ");
        let named = job.pod["spec"]["serviceAccountName"].as_str().unwrap();
        if state == State::AllSuspended {
            assert!(!is_rejected && answer.body["spec"]["serviceAccountName"] == named, "{about}");
            assert_eq!(answer.body["spec"]["nodeSelector"], job.pod["spec"]["nodeSelector"], "{about}");
            return;
        }

        let account = answer.body["spec"]["serviceAccountName"].as_str();
        assert!(is_rejected || job.may_have(account.unwrap()), "it got an account that it may not have: {about}");
        if !job.may_have(named) && is_rejected {
            self.tally[0] += 1;
            return;
        }
        if state == State::RejectionsSuspended {
            assert!(!is_rejected, "{about}");
            return;
        }

        if !is_rejected {
            self.assert_held(job, &answer.body, state, &about);
        }
        // A job that names the taint of a pool that it is not in, or that forges our own marks, has itself to blame.
        let names_anothers_taint =
            self.own_pools == 1 && job.pod["spec"]["tolerations"].to_string().contains(r#""value":"gpu""#);
        let is_forged = job.pod["metadata"]["annotations"][NATIVE_RECORD].is_string();
        // Without confinement, the webhook would still have given it the first pool's toleration.
        let mut unconfined = job.pod.clone();
        unconfined["spec"]["tolerations"].as_array_mut().unwrap().extend((state == State::Up).then(ci_toleration));
        if job.namespace == "gitlab-runner"
            && !job.is_crowded
            && !names_anothers_taint
            && !is_forged
            && self.has_own_node(&unconfined)
        {
            assert!(!is_rejected && self.has_own_node(&answer.body), "it lost its node: {about}");
            self.tally[2] += 1;
        }
    }

    /// What docs/native.md says of confinement, and docs/decisions.md for a running server.
    fn assert_held(&mut self, job: &Job, admitted: &Value, state: State, about: &str) {
        let is_left_open = |(key, value): &(&str, &str)| job.selector(key).is_none_or(|own| own == *value);
        assert!(job.namespace == "gitlab-runner" && !job.is_crowded, "it should have been rejected: {about}");
        let is_pinned_natively = self.is_native && (self.own_pools == 1 || job.pod["spec"]["nodeSelector"].is_null());
        if state == State::Up || is_pinned_natively {
            let outside = nodes().into_iter().find(|node| fits(admitted, node) && !self.is_own(node));
            assert_eq!(outside, None, "{about}");
            self.tally[1] += 1;
        } else {
            assert!(POOL_LABELS[..self.own_pools].iter().any(is_left_open), "{about}");
        }
    }

    fn switch(&self, command: &[&str]) {
        self.cluster.runner_gate(command).expect(0, &[]);
    }
}

fn hold_in_every_state(is_native: bool) {
    let cluster = bare_cluster();
    let values = cluster.write("values.json", &json!({"policy": policy(1, is_native)}).to_string());
    cluster.install_chart_with(&repository().join("manifests/chart"), &["--values", values.to_str().unwrap()]);
    for own_pools in [1, 2] {
        let generator = Generator::seeded(own_pools as u64);
        let mut trial = Trial { cluster: &cluster, generator, own_pools, is_native, tally: [0; 3] };
        let mut server = Server::start(&cluster, &policy(own_pools, is_native).to_string(), &[]);
        cluster.wait_for_mutating_policies();
        trial.run(State::Up);
        trial.switch(&["suspend", "rejections"]);
        trial.run(State::RejectionsSuspended);
        trial.switch(&["suspend", "all"]);
        trial.run(State::AllSuspended);
        trial.switch(&["resume"]);
        server.wait_for_metric("runner_gate_rules_unpublished", &[], 0.0);
        cluster.wait_for_mutating_policies();
        trial.run(State::Up);

        server.process.signal("INT");
        server.process.wait_for_exit();
        trial.run(State::Down);
        let says: &[&str] =
            if is_native { &["only in part", "still confines jobs"] } else { &["the account rules hold"] };
        cluster.runner_gate(&["suspend", "rejections"]).expect(is_native.into(), says);
        trial.run(State::RejectionsSuspended);
        trial.switch(&["resume"]);
        assert!(trial.tally.iter().all(|count| *count >= 20), "too few cases: {:?}", trial.tally);
    }
}

#[test]
fn the_limits_hold_with_the_server_up_down_and_suspended() {
    hold_in_every_state(false);
}

#[test]
fn and_they_hold_with_native_injection() {
    hold_in_every_state(true);
}
