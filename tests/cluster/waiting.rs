//! Why a pod has no node, held against the real scheduler.

use serde_json::{Value, json};

use crate::cases::policy;
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, wait_for};

const PODS: &str = "/api/v1/namespaces/gitlab-runner/pods";

fn seeded_node(rng: &mut fastrand::Rng, index: usize) -> Value {
    let labels: Vec<&str> = ["disk=ssd", "zone=a"].into_iter().filter(|_| rng.bool()).collect();
    let taints = rng.choice([&[][..], &[], &["team=db:NoSchedule"], &["spot=true:PreferNoSchedule"]]).unwrap();
    let node = node(&format!("n{index}"), rng.choice(["amd64", "arm64"]).unwrap(), &labels, taints);
    let mut room = json!({"cpu": rng.choice(["1", "2500m", "8"]), "memory": rng.choice(["2Gi", "16Gi"])});
    room["pods"] = json!(rng.choice(["2", "110"]));
    room["example.com/gpu"] = json!(rng.choice(["0", "0", "1"]));
    node.with(json!({"spec": {"unschedulable": rng.u8(..3) == 0}, "status": {"allocatable": room, "capacity": room}}))
}

fn seeded_job(rng: &mut fastrand::Rng) -> Value {
    let placements = [
        json!({}),
        json!({"nodeSelector": {"disk": "ssd", "kubernetes.io/arch": "arm64"}}),
        json!({"nodeSelector": {"disk": "nvme"}}),
        json!({"tolerations": [toleration("team", "db", "NoSchedule")]}),
        requiring(&[term("zone", "NotIn", &["a"])]),
        requiring(&[term("zone", "In", &["b"]), term("disk", "Exists", &[])]),
    ];
    let mut job = job().with_spec(rng.choice(placements).unwrap());
    for path in ["/spec/containers/0", "/spec/containers/1", "/spec/initContainers/0"] {
        let resources = [
            json!({}),
            json!({"requests": {"cpu": "300m", "memory": "900Mi"}}),
            json!({"requests": {"cpu": rng.choice(["1", "1", "9"])}}),
            json!({"limits": {"memory": "3Gi", "example.com/gpu": rng.choice(["0", "0", "1"])}}),
        ];
        job.pointer_mut(path).unwrap()["resources"] = rng.choice(resources).unwrap();
    }
    job
}

#[test]
fn it_finds_a_cause_exactly_when_the_scheduler_finds_no_node() {
    let mut cluster = shared::cluster_of(&[]);
    cluster.start_controllers();
    cluster.write("policy.json", &policy(json!({"nodes": null, "jobs": null})).to_string());
    let mut causes = std::collections::BTreeSet::new();
    for seed in 0..5 {
        let mut rng = fastrand::Rng::with_seed(seed);
        (0..4).for_each(|index| cluster.add_node(&seeded_node(&mut rng, seed as usize * 4 + index)));
        for turn in 0..14 {
            let job = seeded_job(&mut rng);
            // The scheduler leaves this twin alone, so the analysis has to answer first.
            cluster.api.create_pod("gitlab-runner", &job.clone().with_spec(json!({"schedulerName": "absent"}))).ok();
            let explained = cluster.runner_gate(&["explain", "-n=gitlab-runner", "-o=json", JOB_NAME]).json();
            let cause = explained["causes"][0]["id"].as_str().unwrap().to_owned();
            cluster.api.delete(&format!("{PODS}/{JOB_NAME}")).ok();

            let name = format!("job-{seed}-{turn}");
            cluster.api.create_pod("gitlab-runner", &job.named(&name)).ok();
            // The scheduler learns of new nodes a moment later than we do.
            wait_for(&format!("the scheduler to agree with {explained}"), || {
                let pod = cluster.api.get(&format!("{PODS}/{name}")).ok();
                let said = pod["status"]["conditions"][0]["message"].as_str().unwrap_or_default();
                let agrees = match cause.as_str() {
                    "no_scheduler" => pod["spec"]["nodeName"].is_string(),
                    "unschedulable/requests" => said.contains("Insufficient"),
                    // The scheduler names only the first test that a node fails, and a cordon comes first.
                    "unschedulable/too_large" => said.contains("Insufficient") || said.contains("were unschedulable"),
                    "unschedulable/pod_limit" => said.contains("Too many pods"),
                    "unschedulable/cordoned" => said.contains("were unschedulable"),
                    "unschedulable/taint" => said.contains("taint") || said.contains("were unschedulable"),
                    "unschedulable/selector" => said.contains("nodes are available"),
                    other => panic!("{other}"),
                };
                agrees.then_some(()).ok_or(pod["status"].clone())
            });
            if cause != "no_scheduler" {
                cluster.api.delete(&format!("{PODS}/{name}")).ok();
            }
            causes.insert(cause);
        }
        cluster.kubectl_ok(&["delete", "nodes", "--all"]);
    }
    assert!(causes.len() >= 6, "the seeds reach only {causes:?}");
}

fn told(cluster: &Cluster, name: &str, job: Value) -> String {
    cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &job.named(name)).ok();
    let event = wait_for("the job's Event", || {
        cluster.events("JobCannotRun").into_iter().find(|event| event["involvedObject"]["name"] == name).ok_or(())
    });
    event["message"].as_str().unwrap().to_owned()
}

pub fn sized(node: Value, cpu: &str) -> Value {
    let room = json!({"cpu": cpu, "memory": "8Gi"});
    node.with(json!({"status": {"allocatable": room, "capacity": room}}))
}

pub fn requesting(cpu: &str) -> Value {
    let mut job = job();
    for list in ["containers", "initContainers"] {
        job["spec"][list].as_array_mut().unwrap().iter_mut().for_each(|container| container["resources"] = json!({}));
    }
    job["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    job
}

#[test]
fn a_jobs_event_names_the_constraint_and_who_set_it_and_no_other_tenant() {
    let of_a_tenant = node("payroll-1", "amd64", &["disk=fast"], &["team=payroll:NoSchedule"]);
    let mut cluster = shared::cluster_of(&[sized(dedicated_node("ci-1"), "2"), of_a_tenant]);
    cluster.start_controllers();
    let server = Server::start(&cluster, &policy(json!({})).to_string(), &[]);
    let selecting = |key: &str, value: &str| job().with_spec(json!({"nodeSelector": {key: value}}));
    let pinned = requiring(&[term("zone", "DoesNotExist", &[])]);
    let avoiding = json!({"labelSelector": {}, "topologyKey": "kubernetes.io/hostname"});
    let avoiding = json!({"affinity": {"podAffinity": {REQUIRED: [avoiding.with(json!({"labelSelector": {"matchLabels": {"a": "b"}}}))]}}});
    let cases = [
        (selecting("disk", "ssd"), "no node has disk=ssd, which the job or its runner asks for"),
        (selecting("kubernetes.io/arch", "arm64"), "no node has kubernetes.io/arch=arm64, which the job or its runner"),
        (selecting("disk", "fast"), "1 node that would serve has an untolerated taint"),
        (requesting("32").with_spec(pinned), "it needs 32 CPU, and the largest node that would serve has 2"),
        (requesting("1").with_spec(avoiding), "could not tell why, since it has an affinity to other pods"),
    ];
    for (index, (job, words)) in cases.into_iter().enumerate() {
        let message = told(&cluster, &format!("job-{index}"), job);
        assert!(
            message.contains(words) && !message.contains("payroll") && !message.contains("policy adds"),
            "{message}"
        );
    }

    cluster.kubectl_ok(&["cordon", "ci-1"]);
    let intruder = nginx().with_spec(json!({"nodeName": "later-1"}));
    cluster.add_node(&dedicated_node("later-1").with(json!({"spec": {"unschedulable": true}})));
    crate::support::eventually("the server to know", || !cluster.api.try_pod("apps", &intruder).is_ok());
    let message = told(&cluster, "cordoned", requesting("1"));
    assert!(message.contains("that would serve are cordoned") && !message.contains(".gitlab-ci.yml"), "{message}");

    let at_zero = json!({"nodes": {"taints": ["later:NoSchedule"], "label": "pool=later", "placement": "require"}});
    server.set_policy(&cluster, &policy(at_zero).to_string());
    let message = told(&cluster, "at-zero", job());
    for words in ["no node has pool=later, which runner-gate's policy adds", "may scale from zero"] {
        assert!(message.contains(words), "{message}");
    }
}
