//! Pods as runners and people write them, and the small cluster that they are judged in.

use std::borrow::Borrow;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::api::Requester;
use super::cluster::Cluster;
use super::process::repository;

pub const RUNNER: &str = "system:serviceaccount:gitlab-runner:gitlab-runner";
pub const DEVELOPER: &str = "developer";
pub const REPLICA_SETS: &str = "system:serviceaccount:kube-system:replicaset-controller";
pub const JOBS: &str = "system:serviceaccount:kube-system:job-controller";
pub const STATEFUL_SETS: &str = "system:serviceaccount:kube-system:statefulset-controller";
pub const DAEMON_SETS: &str = "system:serviceaccount:kube-system:daemon-set-controller";
pub const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
pub const JOB_NAME: &str = "runner-2yuzdyea--project-158-concurrent-0-niolypqc";
pub const JOB_URL: &str = "https://gitlab.example.com/shop/web/-/jobs/9001";
/// A job's variable. It must never reach a log.
pub const JOB_SECRET: &str = "glcbt-do-not-log-me";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub trait Merge {
    /// Merges as a JSON merge patch does.
    fn with(self, patch: Value) -> Value;

    fn with_spec(self, patch: Value) -> Value
    where
        Self: Sized,
    {
        self.with(json!({"spec": patch}))
    }

    fn named(self, name: &str) -> Value
    where
        Self: Sized,
    {
        self.with(json!({"metadata": {"name": name}}))
    }
}

impl Merge for Value {
    fn with(mut self, patch: Value) -> Value {
        json_patch::merge(&mut self, &patch);
        self
    }
}

pub fn nginx() -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "nginx"},
        "spec": {"containers": [{"name": "nginx", "image": "nginx"}]},
    })
}

pub fn intruder() -> Value {
    nginx().with_spec(json!({"tolerations": [ci_toleration()]}))
}

pub fn tolerate_all() -> Value {
    nginx().with_spec(json!({"tolerations": [{"operator": "Exists"}]}))
}

pub fn ci_toleration() -> Value {
    toleration("dedicated", "gitlab-runner", "NoExecute")
}

pub fn toleration(key: &str, value: &str, effect: &str) -> Value {
    json!({"key": key, "operator": "Equal", "value": value, "effect": effect})
}

pub fn requirement(key: &str, operator: &str, values: &[&str]) -> Value {
    let values = if values.is_empty() { Value::Null } else { json!(values) };
    json!({"key": key, "operator": operator}).with(json!({"values": values}))
}

pub fn term(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [requirement(key, operator, values)]})
}

/// How the DaemonSet controller pins a pod.
pub fn node_name_term(node: &str) -> Value {
    json!({"matchFields": [requirement("metadata.name", "In", &[node])]})
}

/// A spec fragment with these required terms.
pub fn requiring(terms: &[Value]) -> Value {
    json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}})
}

pub fn owned_by(kind: &str) -> Value {
    json!({
        "metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": "owner", "uid": "1", "controller": true}]},
    })
}

/// The name and the text of each file that the live suite has recorded.
pub fn recordings(extension: &str) -> Vec<(String, String)> {
    let paths = std::fs::read_dir(repository().join("tests/recordings")).unwrap().map(|entry| entry.unwrap().path());
    let wanted = paths.filter(|path| path.extension().is_some_and(|found| found == extension));
    wanted
        .map(|path| (path.file_stem().unwrap().to_str().unwrap().into(), std::fs::read_to_string(&path).unwrap()))
        .collect()
}

/// A real runner's job with a service, from a GitLab that has no registry.
pub fn job() -> Value {
    job_with_helper("x86_64-v19.3.0")
}

pub fn job_with_helper(tag: &str) -> Value {
    static RECORDED: LazyLock<Value> =
        LazyLock::new(|| serde_json::from_str(include_str!("../recordings/services.json")).unwrap());
    let helper =
        format!("mirror.example.com:5000/gitlab-runner-helper{}{tag}", if tag.starts_with('@') { "" } else { ":" });
    let mut pod = RECORDED["sent"].clone().with(json!({
        "metadata": {"name": JOB_NAME, "namespace": null, "annotations": {"job.runner.gitlab.com/url": JOB_URL}},
        // Workloads and older API servers refuse the last two.
        "spec": {"imagePullSecrets": null, "activeDeadlineSeconds": null, "resources": null},
    }));
    pod["spec"]["initContainers"][0]["image"] = json!(helper);
    pod["spec"]["containers"][1]["image"] = json!(helper);
    pod["spec"]["containers"][0]["env"] = json!([{"name": "CI_JOB_TOKEN", "value": JOB_SECRET}]);
    pod
}

pub fn pause_pod() -> Value {
    nginx().with(owned_by("ReplicaSet")).with(json!({"metadata": {"labels": {"runner.gitlab.com/pause-pod": "true"}}}))
}

pub fn manager_pod() -> Value {
    intruder().with(owned_by("ReplicaSet")).with_spec(json!({"serviceAccountName": "gitlab-runner"}))
}

/// A Deployment, DaemonSet, StatefulSet or ReplicaSet of this pod.
pub fn workload(kind: &str, name: &str, pod: &Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]})
        .with(json!({"metadata": {"labels": labels}}));
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    })
}

/// `labels` are `key=value`, and `taints` are `key=value:Effect`.
pub fn node(name: &str, arch: &str, labels: &[&str], taints: &[&str]) -> Value {
    let mut all = json!({"kubernetes.io/hostname": name, "kubernetes.io/arch": arch, "kubernetes.io/os": "linux"});
    for (key, value) in labels.iter().map(|label| label.split_once('=').unwrap()) {
        all[key] = json!(value);
    }
    let taints = taints.iter().map(|taint| taint.split(['=', ':']).collect::<Vec<_>>());
    let taints: Vec<Value> =
        taints.map(|parts| json!({"key": parts[0], "value": parts[1], "effect": parts[2]})).collect();
    let room = json!({"cpu": "64", "memory": "256Gi", "pods": "1000"});
    json!({
        "metadata": {"name": name, "labels": all},
        "spec": {"taints": taints},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

pub fn dedicated_node(name: &str) -> Value {
    node(name, "amd64", &["dedicated=gitlab-runner"], &["dedicated=gitlab-runner:NoExecute"])
}

pub fn windows(node: Value) -> Value {
    node.with(json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}}))
}

pub fn general_nodes() -> [Value; 2] {
    [node("general-amd64", "amd64", &["zone=a"], &[]), node("general-arm64", "arm64", &["zone=b"], &[])]
}

pub fn nodes() -> Vec<Value> {
    let special = [
        dedicated_node("ci-1"),
        dedicated_node("ci-2").with(json!({"metadata": {"labels": {"kubernetes.io/hostname": "ci-two"}}})),
        node("gpu-1", "amd64", &["accel=gpu"], &["accel=gpu:NoSchedule"]),
        node("builds-1", "amd64", &["zone=a"], &["group=builds:NoSchedule"]),
        windows(node("windows-1", "amd64", &["zone=a"], &["os=windows:NoSchedule"])),
        node("metal-1", "arm64", &["metal="], &["metal=:NoSchedule"]),
    ];
    special.into_iter().chain(general_nodes()).collect()
}

pub fn account(namespace: &str, name: &str) -> Value {
    json!({"metadata": {"namespace": namespace, "name": name}})
}

pub const NAMESPACES: [&str; 9] = [
    "gitlab-runner",
    "gpu-runner",
    "ci-job-7",
    "apps",
    "monitoring",
    "kube-system",
    "arc-runners",
    "arc-systems",
    "jenkins",
];

pub fn accounts() -> Vec<Value> {
    let runner = |name: &str| account("gitlab-runner", name);
    let special = [
        runner("private")
            .with(json!({"automountServiceAccountToken": false, "imagePullSecrets": [{"name": "registry"}]})),
        runner("strict")
            .with(json!({"metadata": {"annotations": {"kubernetes.io/enforce-mountable-secrets": "true"}}})),
        runner("ci-job"),
    ];
    let everywhere = NAMESPACES
        .iter()
        .flat_map(|namespace| ["default", "gitlab-runner", "deployer"].map(|name| account(namespace, name)));
    everywhere.chain(special).collect()
}

/// A control plane of its own, with the fixtures' nodes and accounts, and the shipped manifests.
pub fn cluster() -> Cluster {
    cluster_of(&nodes(), &[])
}

pub fn cluster_of(nodes: &[Value], api_server_flags: &[&str]) -> Cluster {
    populated(Cluster::start(api_server_flags), nodes)
}

pub fn populated<C: Borrow<Cluster>>(cluster: C, nodes: &[Value]) -> C {
    add_nodes_and_accounts(cluster.borrow(), nodes);
    cluster.borrow().install();
    cluster
}

pub fn add_nodes_and_accounts(cluster: &Cluster, nodes: &[Value]) {
    nodes.iter().for_each(|node| cluster.add_node(node));
    accounts().iter().for_each(|account| cluster.add_account(account));
}

/// An AdmissionReview of `object`: an UPDATE if there is an `old` one.
pub fn review(requester: &Requester, namespace: &str, object: &Value, old: Option<&Value>) -> Value {
    let group =
        object["apiVersion"].as_str().and_then(|version| version.split_once('/')).map_or("", |(group, _)| group);
    json!({
        "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
        "request": {
            "uid": "705ab4f5-6393-11e8-b7cc-42010a800002",
            "kind": {"group": group, "version": "v1", "kind": object["kind"]},
            "namespace": namespace,
            "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
            "userInfo": {"username": requester.user, "groups": requester.groups},
            "object": object,
            "oldObject": old,
        },
    })
}

pub fn is_injected(pod: &Value) -> bool {
    pod["metadata"]["labels"]["runner-gate/pool"].is_string()
}

/// A runner's configuration as the official chart renders it, with credentials that must stay in it.
pub const RUNNER_TOML: &str = r#"concurrent = 4
[[runners]]
  token = "glrt-do-not-print-me"
  [runners.kubernetes]
    namespace = "gitlab-runner"
    image = "alpine"
    [runners.kubernetes.node_selector]
      "dedicated" = "gitlab-runner"
      "kubernetes.io/os" = "linux"
    [runners.kubernetes.node_tolerations]
      "dedicated=gitlab-runner" = "NoExecute"
      "cloud.google.com/gke-spot=true" = "NoSchedule"
  [runners.cache.s3]
    SecretKey = "s3-do-not-print-me"
"#;

/// Team pools with the backstop on, each with two taints, a label, and this many runners and projects.
pub fn large_policy(pools: usize, runners: usize, projects: usize) -> Value {
    let pool = |index: usize| {
        let runner = |number| {
            json!({
                "namespace": format!("team-{index}"), "serviceAccount": format!("*gitlab-runner-{number}"),
            })
        };
        let project = |number| {
            json!({
                "id": index * projects + number, "serviceAccount": format!("deploy-{index}-project-{number}"),
            })
        };
        let label = format!("example.com/team=team-{index}");
        json!({
            "name": format!("team-{index}"),
            "runners": (0..runners).map(runner).collect::<Value>(),
            "nodes": {"taints": [format!("{label}:NoSchedule"), format!("{label}:NoExecute")], "label": label, "placement": "require"},
            "jobs": {"arch": "amd64", "projects": (0..projects).map(project).collect::<Value>()},
        })
    };
    json!({"version": 1, "backstop": true, "pools": (0..pools).map(pool).collect::<Value>()})
}

/// A failed job's log as a current runner writes it. Lines that start with `|` come from the pod.
pub fn saved_log(lines: &[&str]) -> String {
    let stamped = |line: &&str| match line.strip_prefix('|') {
        // A long line is sent in pieces.
        Some(output) => {
            let (start, rest) = output.split_at(output.len() / 2);
            format!("2026-01-05T10:00:00.000000Z 01O {start}\n2026-01-05T10:00:00.000000Z 01O+{rest}\n")
        }
        None => format!("2026-01-05T10:00:00.000000Z 00O section_end:1:a\r\x1b[0K\x1b[31;1m{line}\x1b[0;m\n"),
    };
    ["Running with gitlab-runner 19.3.0", "Preparing environment"].iter().chain(lines).map(stamped).collect()
}

/// The log of a job whose script failed in this command, with this output.
pub fn failed_script(command: &str, output: &str) -> String {
    let (command, secret) = (format!("|$ {command}"), format!("|TOKEN={JOB_SECRET}"));
    let output: Vec<String> = output.lines().map(|line| format!("|{line}")).collect();
    let start = ["Executing \"step_script\" stage of the job script", &command, &secret].into_iter();
    let end = ["Running after_script", "|$ tidy", "|done", "ERROR: Job failed: command terminated with exit code 1"];
    saved_log(&start.chain(output.iter().map(String::as_str)).chain(end).collect::<Vec<_>>())
}
