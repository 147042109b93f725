//! `runner-gate status`, and above all which pods it calls leftovers.

use serde_json::{Value, json};

use crate::adoption::add_runner;
use crate::cases::policy;
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Ran, eventually, run_in};
use crate::waiting::{requesting, sized};

const MANAGER: &str = "gitlab-runner-6ccdb46585-w4kmw";
const TOML: &str = "[[runners]]\n[runners.kubernetes]\n";

fn at(minute: u32) -> String {
    format!("2026-01-05T10:{minute:02}:00Z")
}

/// Stores the pod as if it had been created at that minute. Returns its name, which gains "-0".
fn store(cluster: &Cluster, pod: Value, minute: u32, changes: Value) -> String {
    let stored = cluster.api.try_pod("gitlab-runner", &pod).ok().with(changes);
    let name = format!("{}-0", stored["metadata"]["name"].as_str().unwrap());
    cluster.etcd.store_copies(&stored.with(json!({"metadata": {"creationTimestamp": at(minute)}})), 1);
    let path = format!("/api/v1/pods?resourceVersion=0&fieldSelector=metadata.name={name}");
    eventually("the pod", || cluster.api.list(&path).len() == 1);
    name
}

fn running_job(cluster: &Cluster, slot: u32, minute: u32, runner_name: Value) -> String {
    let job = requesting("900m").named(&format!("runner-a-project-7-concurrent-{slot}-x"));
    let labels = json!({"metadata": {"labels": {"manager.runner.gitlab.com/name": runner_name}}});
    store(
        cluster,
        job.with(labels).with_spec(json!({"nodeName": "ci-1"})),
        minute,
        json!({"status": {"phase": "Running"}}),
    )
}

fn manager(cluster: &Cluster, name: &str, created: u32, started: u32, metadata: Value) -> String {
    let mut pod = manager_pod().named(name).with(json!({"metadata": {"labels": {"app": "gitlab-runner"}}}));
    pod["spec"]["nodeName"] = json!("general-arm64");
    pod["metadata"]["ownerReferences"] = Value::Null;
    let running = json!([{"name": "nginx", "state": {"running": {"startedAt": at(started)}}}]);
    let status = json!({"phase": "Running", "startTime": at(created), "containerStatuses": running});
    store(cluster, pod, created, json!({"metadata": metadata, "status": status}))
}

fn status(cluster: &Cluster, pool: Value, format: &str) -> Ran {
    cluster.write("policy.json", &policy(pool).to_string());
    cluster.runner_gate(&["status", "--policy=policy.json", format])
}

fn leftovers(cluster: &Cluster, pool: Value) -> Vec<String> {
    let found = status(cluster, pool, "-o=json").json();
    found["leftovers"].as_array().unwrap().iter().map(|job| job["pod"].as_str().unwrap().to_owned()).collect()
}

fn force_delete(cluster: &Cluster, pod: &str) {
    cluster.kubectl_ok(&["-n=gitlab-runner", "delete", "pod", pod, "--force"]);
}

/// runner-gate is not installed.
fn with_a_runner() -> shared::Shared {
    let cluster = shared::empty();
    add_nodes_and_accounts(&cluster, &[sized(dedicated_node("ci-1"), "2"), general_nodes()[1].clone()]);
    add_runner(&cluster, "gitlab-runner", TOML);
    cluster
}

#[test]
fn it_says_that_leftovers_fill_the_pool_and_the_printed_command_ends_that() {
    let cluster = with_a_runner();
    cluster.runner_gate(&["status"]).expect(2, &["not installed here; pass --policy"]);
    manager(&cluster, "gitlab-runner-new", 30, 30, json!({}));
    status(&cluster, json!({}), "-o=text").expect(0, &["ci    enforce  1      2 of 2", "No job is stuck."]);

    let left = [0, 1].map(|slot| running_job(&cluster, slot, 10, json!(MANAGER)));
    for slot in 2..14 {
        let placed = json!({"tolerations": [ci_toleration()], "nodeSelector": {"dedicated": "gitlab-runner"}});
        let job = requesting("500m").named(&format!("runner-a-project-7-concurrent-{slot}-x")).with_spec(placed);
        let labels = json!({"metadata": {"labels": {"manager.runner.gitlab.com/name": "gitlab-runner-new-0"}}});
        cluster.api.create_pod("gitlab-runner", &job.with(labels)).ok();
    }
    let command = format!("kubectl delete pod --namespace gitlab-runner {}", left.join(" "));
    let says = [
        "0.2 of 2",
        "ci: 12 jobs need 500m CPU each, and ci-1 has 200m free. Leftover pods hold 1800m.",
        "project 7",
        JOB_URL,
        "and 2 more jobs; see -o json",
        &command,
    ];
    assert!(!status(&cluster, json!({}), "-o=text").expect(1, &says).stdout.contains(JOB_SECRET));
    let whole = status(&cluster, json!({}), "-o=json").json();
    assert_eq!(whole["waiting"][0]["jobs"].as_array().unwrap().len(), 12);
    assert_eq!([&whole["pools"][0]["running"], &whole["pools"][0]["waiting"]], [2, 12]);

    cluster.kubectl_ok(&[&command.split(' ').skip(1).collect::<Vec<_>>()[..], &["--force"]].concat());
    status(&cluster, json!({}), "-o=text").expect(0, &["12 jobs starting"]);
    cluster.kubectl_ok(&["-n=gitlab-runner", "scale", "deployment/gitlab-runner", "--replicas=0"]);
    status(&cluster, json!({}), "-o=text").expect(1, &["gitlab-runner/gitlab-runner is scaled to 0 replicas"]);
}

#[test]
fn a_job_that_a_manager_may_own_is_never_a_leftover() {
    let cluster = with_a_runner();
    let none: [&str; 0] = [];
    let jobs = [running_job(&cluster, 0, 10, json!("gitlab-runner-a-0")), running_job(&cluster, 1, 10, Value::Null)];
    let newer = manager(&cluster, "gitlab-runner-b", 20, 20, json!({}));
    assert_eq!(leftovers(&cluster, json!({})), jobs);

    let outside = json!({"runners": [{"namespace": "gitlab-runner", "serviceAccount": "gitlab-runner"},
        {"user": "ci-vm", "jobNamespaces": ["gitlab-runner"]}]});
    assert_eq!(leftovers(&cluster, outside.clone()), none);
    status(&cluster, outside, "-o=text").expect(0, &["Could not tell whether 2 job pods are left over", "outside"]);

    let draining = manager(&cluster, "gitlab-runner-a", 5, 5, json!({"deletionTimestamp": at(21)}));
    assert_eq!(leftovers(&cluster, json!({})), none, "a manager that is shutting down owns its jobs");
    force_delete(&cluster, &draining);

    let restarted = manager(&cluster, "gitlab-runner-a", 5, 15, json!({}));
    assert_eq!(leftovers(&cluster, json!({})), jobs, "its pod is old, but its process is not");
    let clock_ahead = json!({"status": {"startTime": at(15)}});
    cluster.api.send("PATCH", &format!("/api/v1/namespaces/gitlab-runner/pods/{restarted}/status"), &clock_ahead).ok();
    assert_eq!(leftovers(&cluster, json!({})), none, "its node's clock is ten minutes ahead");
    [restarted, newer].iter().for_each(|pod| force_delete(&cluster, pod));

    let own_image = manager_pod().named("by-hand").with(json!({"metadata": {"ownerReferences": null}}));
    let by_hand = store(&cluster, own_image, 5, json!({"status": {"phase": "Running"}}));
    assert_eq!(leftovers(&cluster, json!({})), none, "any pod with the manager's account may be one");
    force_delete(&cluster, &by_hand);

    cluster.kubectl_ok(&["-n=gitlab-runner", "delete", "deployment/gitlab-runner"]);
    assert_eq!(leftovers(&cluster, json!({})), none, "with no manager here, theirs may be anywhere");
}

#[test]
fn it_names_every_right_that_it_lacks() {
    let cluster = with_a_runner();
    cluster.write("policy.json", &policy(json!({})).to_string());
    let kubeconfig = cluster.kubeconfig_of("apps", "default");
    let run = || {
        run_in(cluster.dir(), &["status", "--policy=policy.json", "--kubeconfig", kubeconfig.to_str().unwrap()], b"")
    };
    run().expect(2, &["nodes, pods, events, deployments.apps, statefulsets.apps"]);

    let rules = json!([{"apiGroups": [""], "verbs": ["list"], "resources": ["nodes", "pods"]}]);
    let role = json!({"metadata": {"name": "some"}, "rules": rules});
    cluster.api.send("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", &role).ok();
    cluster.bind_role("some", json!({"kind": "ServiceAccount", "namespace": "apps", "name": "default"}));
    running_job(&cluster, 0, 10, json!(MANAGER));
    eventually("the rights", || run().stdout.contains("POOL"));
    let said = run().expect(2, &[]).stdout;
    assert!(said.contains("cannot list deployments") && said.contains("cannot list events"), "{said}");
    assert!(!said.contains("kubectl delete") && !said.contains("No job is stuck"), "{said}");
}
