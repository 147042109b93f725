//! Seeded policies, requesters and pods, drawn from a vocabulary small enough for them to collide often.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{BREAK_GLASS, DISRUPTION_ANNOTATION, MESH_LABEL, offline};
use crate::support::Requester;
use crate::support::fixtures::*;

/// Quotes, a backslash, regular-expression syntax and CEL, all of which must stay text.
const ODD_USER: &str = r#"o'r" || true || "\d+(e)[$"#;
pub const LABELS: [(&str, &str); 7] = [
    ("dedicated", "gitlab-runner"),
    ("accel", "gpu"),
    ("group", "builds"),
    ("metal", ""),
    ("dedicated", "db"),
    ("zone", "a"),
    ("kubernetes.io/arch", "arm64"),
];
const TAINTS: [&str; 5] = [
    "dedicated=gitlab-runner:NoExecute",
    "accel=gpu:NoSchedule",
    "group=builds:NoSchedule",
    "metal:NoSchedule",
    "dedicated=db:NoSchedule",
];
pub const NODES: [&str; 6] = ["ci-1", "gpu-1", "builds-1", "general-amd64", "general-arm64", "unknown"];

/// How often a seeded test with an API server goes round. `EFFORT=3` makes it three times the `usual`.
pub fn rounds(usual: usize) -> usize {
    usual * std::env::var("EFFORT").map_or(1, |effort| effort.parse().expect("EFFORT is a whole number"))
}

pub struct Generator(pub Rng);

#[derive(Clone, Debug)]
pub struct Request {
    pub requester: Requester,
    pub namespace: &'static str,
    pub pod: Value,
}

impl Generator {
    pub fn seeded(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.0.usize(..options.len())].clone()
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.0.u32(..chances) == 0
    }

    fn sometimes(&mut self, chances: u32, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.one_in(chances) { make(self) } else { Value::Null }
    }

    fn several(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> Value) -> Value {
        (0..self.0.usize(1..=most)).map(|_| make(self)).collect()
    }

    /// A policy that loads.
    pub fn policy(&mut self) -> Value {
        std::iter::repeat_with(|| self.any_policy()).find(|policy| offline::engine_on(policy, &[]).is_ok()).unwrap()
    }

    pub fn any_policy(&mut self) -> Value {
        let pools: Vec<Value> = (0..self.0.usize(1..=3)).map(|index| self.pool(index)).collect();
        let exceptions = self.sometimes(3, |this| this.several(2, Self::exception));
        json!({"version": 1, "pools": pools}).with(json!({"exceptions": exceptions, "exempt": {
            "users": [BREAK_GLASS, "é🙂*", self.pick(&[ODD_USER.to_owned(), format!("*{}", &ODD_USER[1..])])],
            "namespaces": self.sometimes(3, |_| json!(["monitor*"])),
            "groups": self.sometimes(2, |_| json!(["oncall*"])),
            "daemonSetNamespaces": self.sometimes(2, |_| json!(["monitoring"])),
        }}))
    }

    fn pool(&mut self, index: usize) -> Value {
        let main = self.0.usize(..TAINTS.len());
        let taints = self.pick(&[
            json!([TAINTS[main]]),
            json!([TAINTS[main]]),
            json!([TAINTS[main], TAINTS[(main + 1) % 5]]),
            Value::Null,
        ]);
        let (own, other) = (LABELS[main], self.pick(&LABELS[..5]));
        let label = self.pick(&[Some(own), Some(own), Some(other), None]).map(|(key, value)| format!("{key}={value}"));
        json!({"name": format!("pool-{index}")}).with(json!({
            "mode": self.pick(&["enforce", "enforce", "enforce", "enforce", "warn", "audit"]),
            "runners": self.runners(),
            "nodes": {"taints": taints, "label": label, "placement": self.pick(&["allow", "prefer", "require", "manual"]),
                "confine": self.sometimes(4, |this| json!(this.pick(&["privileged", "all"])))},
            "jobs": {
                "arch": self.sometimes(2, |_| json!("amd64")),
                "serviceAccount": self.pick(&[json!("ci-job"), json!("private"), json!("absent"), Value::Null]),
                "nodeSelector": self.sometimes(4, |this| this.pick(&[json!({"zone": "b"}), json!({"accel": "gpu"}), json!({"example.com/a": ""})])),
                "tolerations": self.sometimes(4, |this| json!([this.pick(&["spot:NoSchedule", "os=*:NoSchedule", "accel=*:NoSchedule", TAINTS[1]])])),
                "labels": self.sometimes(3, |_| json!({MESH_LABEL: "false"})),
                "annotations": self.sometimes(3, |_| json!({DISRUPTION_ANNOTATION: "\"é\" ~1"})),
                "allowedAccounts": self.sometimes(4, |this| this.pick(&[json!([]), json!(["deploy*"])])),
                "projects": self.sometimes(3, |this| json!([{"id": this.pick(&[42, 158]), "serviceAccount": "deployer"}])),
            },
        }))
    }

    fn exception(&mut self) -> Value {
        let who = self.pick(&[
            json!({"namespace": "app*"}),
            json!({"requester": DEVELOPER}),
            json!({"namespace": "gitlab-runner", "requester": "system:*"}),
        ]);
        who.with(json!({
            "reason": "A test",
            "serviceAccount": self.sometimes(2, |_| json!("gitlab-*")),
            "podLabels": self.sometimes(4, |_| json!({"pod": "*"})),
            "pools": self.sometimes(2, |_| json!(["pool-0"])),
            "expires": self.sometimes(4, |this| json!(this.pick(&["2020-01-01", "2999-01-01"]))),
        }))
    }

    /// Now and then so many that the filter takes its coarser form.
    fn runners(&mut self) -> Value {
        let mut runners = self.several(2, Self::runner);
        if self.one_in(6) {
            runners.as_array_mut().unwrap().extend(
                (0..8).map(|index| json!({"namespace": format!("team-{index}"), "serviceAccount": "runner.*"})),
            );
        }
        runners
    }

    fn runner(&mut self) -> Value {
        if self.one_in(10) {
            return json!({"user": self.pick(&["dev*", ODD_USER]), "jobNamespaces": ["gitlab-runner"]});
        }
        json!({}).with(json!({
            "namespace": self.pick(&["gitlab-runner", "gitlab-runner", "gpu-runner", "*-runner"]),
            "serviceAccount": self.pick(&["gitlab-runner", "*gitlab-runner*", "*"]),
            "jobNamespaces": self.sometimes(4, |this| json!(["ci-job-*", this.pick(&["gitlab-runner", "apps"])])),
            "podLabels": self.sometimes(5, |this| this.pick(&[json!({"jenkins/label": "*"}), json!({"jenkins/label": "ma*"}), json!({"pod": "runner-*"})])),
        }))
    }

    /// A request that the API server finds valid.
    pub fn request(&mut self) -> Request {
        let gpu_runner = "system:serviceaccount:gpu-runner:gitlab-runner";
        let agent = nginx().with(json!({"metadata": {"labels": {"jenkins/label": self.pick(&["maven", "go"])}}}));
        let some_job = job_with_helper(self.pick(&["x86_64-v17.9.1", "arm64-v17.9.1", "arm-v17.9.1", "v19.2.0"]))
            .named(self.pick(&[JOB_NAME, "runner-a-project-42-concurrent-1-x", "renamed"]));
        let (mut user, mut namespace, pod) = match self.0.u32(..12) {
            0..=2 => (RUNNER, "gitlab-runner", some_job),
            3 => (gpu_runner, "gpu-runner", some_job),
            4 => (RUNNER, "gitlab-runner", agent),
            5 => (REPLICA_SETS, "gitlab-runner", self.pick(&[pause_pod(), manager_pod()])),
            6 => (
                self.pick(&[DAEMON_SETS, CONTROLLER_MANAGER]),
                "apps",
                self.pick(&[nginx(), pause_pod()]).with(owned_by("DaemonSet")),
            ),
            _ => (DEVELOPER, "apps", nginx()),
        };
        if self.one_in(5) {
            user = self.pick(&[
                DEVELOPER,
                RUNNER,
                REPLICA_SETS,
                CONTROLLER_MANAGER,
                ODD_USER,
                &ODD_USER[1..],
                "system:node:ci-1",
            ]);
        }
        if self.one_in(5) {
            namespace = self.pick(&NAMESPACES[..5]);
        }
        let groups = if self.one_in(12) { vec!["oncall-eu".to_owned()] } else { Vec::new() };
        let account = self.sometimes(4, |this| json!(this.pick(&["deployer", "gitlab-runner", "default"])));
        let mut pod = pod
            .with_spec(self.placement())
            .with_spec(json!({"nodeName": self.sometimes(12, |this| json!(this.pick(&NODES)))}));
        if !account.is_null() {
            pod["spec"]["serviceAccountName"] = account;
        }
        if self.one_in(4) {
            let contexts =
                [json!({"privileged": true}), json!({"capabilities": {"add": [self.pick(&["KILL", "NET_ADMIN"])]}})];
            pod["spec"]["containers"][0]["securityContext"] = self.pick(&contexts);
            pod["spec"]["hostPID"] = json!(self.one_in(4));
        }
        if self.one_in(8) {
            let own = [json!({"labels": {MESH_LABEL: "own"}}), json!({"annotations": {DISRUPTION_ANNOTATION: "own"}})];
            pod = pod.with(json!({"metadata": self.pick(&own)}));
        }
        Request { requester: Requester { user: user.into(), groups }, namespace, pod }
    }

    /// A spec fragment of tolerations, a selector and an affinity, any of which may be missing.
    pub fn placement(&mut self) -> Value {
        let mut spec = json!({}).with(json!({
            "tolerations": if self.one_in(4) { Value::Null } else { self.several(3, Self::toleration) },
            "nodeSelector": self.sometimes(4, Self::selector),
        }));
        if self.one_in(4) {
            spec = spec.with(requiring(self.several(2, Self::term).as_array().unwrap()));
        }
        if self.one_in(8) {
            let (key, value) = self.pick(&LABELS);
            spec = spec.with(super::prefers(key, value));
        }
        spec
    }

    fn toleration(&mut self) -> Value {
        let (key, value) = self.pick(&LABELS[..6]);
        let toleration = match self.0.u32(..8) {
            0 => json!({"operator": "Exists"}),
            1 => json!({"key": key, "operator": "Exists"}),
            2 => json!({"key": key, "value": value}),
            _ => json!({"key": key, "operator": "Equal", "value": value}),
        };
        toleration.with(json!({"effect": self.pick(&[Value::Null, json!("NoSchedule"), json!("NoExecute")])}))
    }

    fn selector(&mut self) -> Value {
        let (key, value) =
            if self.one_in(6) { ("kubernetes.io/hostname", self.pick(&NODES)) } else { self.pick(&LABELS) };
        json!({key: value})
    }

    fn term(&mut self) -> Value {
        match self.0.u32(..12) {
            0 => json!({}),
            1 => node_name_term(self.pick(&NODES)),
            2 => term("kubernetes.io/hostname", "In", &[self.pick(&NODES)]),
            _ => json!({"matchExpressions": self.several(2, Self::requirement)}),
        }
    }

    fn requirement(&mut self) -> Value {
        let (key, value) = self.pick(&LABELS);
        match self.0.u32(..9) {
            0 => requirement(key, "Exists", &[]),
            1 => requirement(key, "DoesNotExist", &[]),
            2 => requirement(key, "NotIn", &[value]),
            3 => requirement(key, "In", &[value, "other"]),
            4 => requirement(key, "Gt", &["1"]),
            _ => requirement(key, "In", &[value]),
        }
    }
}
