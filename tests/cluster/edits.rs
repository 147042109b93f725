//! What `report --policy` says of an edit, and what counts against it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cases::generated::{Generator, rounds};
use crate::cases::{offline, policy};
use crate::ledger::stored;
use crate::report::{catch_up, come_and_go, pod_of};
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Ran, Server, Tls, post};
use crate::verdict::{auditing, start};
use crate::waiting::requesting;

fn under(cluster: &Cluster, draft: &Value, args: &[&str]) -> Ran {
    cluster.write("draft.json", &draft.to_string());
    cluster.runner_gate(&[&["report", "--policy=draft.json"], args].concat())
}

fn of_project(id: u32) -> Value {
    job().named(&format!("runner-a-project-{id}-concurrent-0-x"))
}

/// Sends each to both routes of the server, which is quicker than creating it.
fn send(cluster: &Cluster, server: &Server, reviews: impl IntoIterator<Item = Value>) {
    let mut connection = Tls::of(cluster).connect(server.port).unwrap();
    for (review, route) in
        reviews.into_iter().flat_map(|it| [(it.to_string(), "/mutate"), (it.to_string(), "/validate")])
    {
        assert_eq!(post(&mut connection, route, review.as_bytes()).unwrap().0, 200);
    }
    catch_up(cluster);
}

#[test]
fn in_enforce_mode_only_what_the_edit_changes_counts() {
    let large = node("large-1", "amd64", &[], &[]).with(json!({"status": {"allocatable": {"cpu": "128"}}}));
    let cluster = shared::cluster_of(&[dedicated_node("ci-1"), large]);
    let running = policy(json!({})).with(json!({"exempt": null}));
    let _server = start(&cluster, &running);
    cluster.api.create_pod("apps", &intruder()).assert_rejected("names its taint");
    come_and_go(&cluster, RUNNER, "gitlab-runner", of_project(7));
    come_and_go(&cluster, RUNNER, "gitlab-runner", requesting("100").named("runner-a-project-8-concurrent-0-x"));
    catch_up(&cluster);
    cluster
        .runner_gate(&["report"])
        .expect(0, &["nothing is harmed", "running policy:\n    rejected: Pod nginx in apps"]);
    assert!(under(&cluster, &running, &[]).expect(0, &[]).stdout.starts_with("This edit changes nothing"));

    let edited = |pool: Value| policy(pool).with(json!({"exempt": null}));
    let own_account = edited(json!({"jobs": {"projects": [{"id": 7, "serviceAccount": "deployer"}]}}));
    let changes = under(&cluster, &own_account, &["-o=json"]).expect(0, &[]).json()["changes"].take();
    assert_eq!(changes.as_array().unwrap().len(), 1, "{changes}");
    assert_eq!([&changes[0]["change"], &changes[0]["count"]], [&json!("account"), &json!(1)]);
    for (nodes, title) in [(json!({"confine": "all"}), "Newly confines:"), (json!({"placement": "require"}), "Moves:")]
    {
        let stranded = "it needs 100 CPU, and the largest node that would serve has 64";
        under(&cluster, &edited(json!({"nodes": nodes})), &[]).expect(1, &["Leaves with no node:", stranded, title]);
    }
}

#[test]
fn many_projects_and_many_helpers_hide_nothing_and_fit_on_a_screen() {
    let cluster = shared::cluster();
    let exceptions = json!({"exceptions": [{"namespace": "apps", "reason": "Helpers"}]});
    let server = start(&cluster, &auditing(json!({})).with(exceptions.clone()));
    let deploying = [1, 2].map(|id| of_project(id).with_spec(json!({"serviceAccountName": "deployer"})));
    let jobs = deploying.into_iter().chain((3..803).map(of_project));
    send(&cluster, &server, jobs.map(|job| review(&RUNNER.into(), "gitlab-runner", &job, None)));
    let helpers = (0..800).map(|number| intruder().named(&format!("helper-{number}")));
    send(&cluster, &server, helpers.map(|pod| review(&DEVELOPER.into(), "apps", &pod, None)));

    assert_eq!(stored(&cluster)["lines"].as_array().unwrap().len(), 4, "{}", stored(&cluster)["lines"]);
    let healthy = cluster.runner_gate(&["report"]).expect(0, &["safe to move to warn"]).stdout;
    assert!(healthy.lines().count() <= 30, "{healthy}");
    let reserving = auditing(json!({"jobs": {"projects": [{"id": 2, "serviceAccount": "deployer"}]}})).with(exceptions);
    under(&cluster, &reserving, &[]).expect(1, &["Newly rejects:\n    jobs in gitlab-runner, 1 pod", "not safe"]);
}

#[test]
fn a_gone_workload_a_second_scheduler_and_a_second_runner_are_no_harm() {
    let cluster = shared::cluster();
    let gpu = json!({
        "name": "gpu", "runners": [{"namespace": "gitlab-runner", "serviceAccount": "deployer"}],
        "nodes": {"taints": ["accel=gpu:NoSchedule"], "label": "accel=gpu"},
    });
    let mut two_pools = auditing(json!({}));
    two_pools["pools"].as_array_mut().unwrap().push(gpu);
    let _server = start(&cluster, &two_pools);
    let second_runner = "system:serviceaccount:gitlab-runner:deployer";
    let on_gpu = job().with_spec(json!({"tolerations": [toleration("accel", "gpu", "NoSchedule")]}));
    cluster.api.acting_as(second_runner).create_pod("gitlab-runner", &on_gpu).ok();

    let agent = pod_of("ReplicaSet", "agent-1", "agent", tolerate_all());
    cluster.api.acting_as(REPLICA_SETS).create_pod("apps", &agent).ok();
    let binding = offline::binding(&agent, "ci-1");
    cluster.api.acting_as(DEVELOPER).send("POST", "/api/v1/namespaces/apps/pods/agent/binding", &binding).ok();
    catch_up(&cluster);
    let said = cluster.runner_gate(&["report"]).expect(0, &["steered: Deployment agent"]).stdout;
    assert!(!said.contains("rejected"), "{said}");

    come_and_go(&cluster, JOBS, "apps", pod_of("Job", "migrate", "migrate-x", intruder()));
    catch_up(&cluster);
    cluster.runner_gate(&["report"]).expect(1, &["pass --ignore 'apps/Job migrate'"]);
    cluster.runner_gate(&["report", "--ignore=apps/Job migrate"]).expect(0, &["Left out:\n    apps/Job migrate"]);
    come_and_go(&cluster, JOBS, "apps", pod_of("Job", "other", "other-x", intruder()));
    catch_up(&cluster);
    cluster.runner_gate(&["report", "--ignore=apps/Job other"]).expect(1, &["includes Job migrate"]);
}

fn seeded_draft(generator: &mut Generator) -> Value {
    let nodes = json!({
        "placement": generator.pick(&["allow", "prefer", "require"]), "confine": generator.pick(&["none", "privileged", "all"]),
    });
    let jobs = json!({
        "projects": generator.pick(&[json!([]), json!([{"id": 1, "serviceAccount": "deployer"}]), json!([{"id": 2, "serviceAccount": "private"}])]),
        "allowedAccounts": generator.pick(&[Value::Null, Value::Null, json!(["deployer"])]),
    });
    let exception = generator.pick(&[
        json!({"namespace": "apps"}),
        json!({"namespace": "*", "podLabels": {"app": "a"}}),
        json!({"namespace": "*", "podLabels": {"tier": "a"}}),
        json!({"namespace": "*", "serviceAccount": "deployer"}),
        json!({"requester": DEVELOPER}),
    ]);
    policy(json!({"nodes": nodes, "jobs": jobs}))
        .with(json!({"exempt": null, "exceptions": [exception.with(json!({"reason": "Seeded"}))]}))
}

fn seeded_request(generator: &mut Generator, number: usize) -> Value {
    let (user, namespace, pod) = match generator.one_in(2) {
        true => (
            RUNNER,
            "gitlab-runner",
            job().named(&format!("runner-a-project-{}-concurrent-{number}-x", generator.0.u8(1..4))),
        ),
        false => (
            generator.pick(&[DEVELOPER, JOBS]),
            generator.pick(&["apps", "monitoring"]),
            nginx().named(&format!("p{number}")),
        ),
    };
    let placement = match generator.0.u8(..3) {
        0 => generator.placement(),
        1 => json!({"tolerations": [ci_toleration()]}),
        _ => json!({}),
    };
    let labels = json!({"app": generator.pick(&["a", "b"]), "tier": generator.pick(&["a", "b"])});
    let pod = pod.with_spec(placement).with(json!({"metadata": {"labels": labels}})).with_spec(json!({
        "serviceAccountName": generator.pick(&["default", "default", "default", "deployer", "private"]),
        "hostPID": generator.one_in(4),
    }));
    review(&user.into(), namespace, &offline::as_it_arrives(&pod), None)
}

#[test]
fn the_ledger_gives_the_engines_answer_to_every_request_or_says_that_it_saw_too_little() {
    let mut compared = 0;
    let seeds = rounds(1);
    for seed in 0..seeds {
        let cluster = shared::cluster();
        let mut generator = Generator::seeded(seed as u64);
        let server = start(&cluster, &auditing(json!({})));
        let requests: Vec<Value> = (0..120).map(|number| seeded_request(&mut generator, number)).collect();
        send(&cluster, &server, requests.clone());
        for _ in 0..10 {
            let draft = seeded_draft(&mut generator);
            let engine = offline::engine(&draft);
            let rejected =
                requests.iter().filter(|review| offline::admit(&engine, (*review).clone(), None).result.is_err());
            let expected =
                by_sender(rejected.map(|it| (&it["request"]["namespace"], &it["request"]["userInfo"]["username"], 1)));

            let report = under(&cluster, &draft, &["-o=json"]).json();
            if draft["exceptions"][0]["podLabels"]["tier"].is_string() {
                assert_ne!(report["pools"][0]["verdict"], "safe", "that label was not being recorded");
                continue;
            }
            let changes = report["changes"].as_array().unwrap().iter().filter(|change| change["change"] == "rejected");
            let found =
                by_sender(changes.map(|it| (&it["namespace"], &it["requester"], it["count"].as_u64().unwrap())));
            assert_eq!(found, expected, "seed {seed}, under {draft}: {report:#}");
            compared += 1;
        }
    }
    assert!(compared * 3 >= seeds * 20, "only {compared} drafts were compared");
}

/// How many requests each user sent in each namespace.
fn by_sender<'v>(requests: impl Iterator<Item = (&'v Value, &'v Value, u64)>) -> BTreeSet<(String, u64)> {
    let mut counts = std::collections::BTreeMap::<String, u64>::new();
    requests.for_each(|(namespace, user, count)| *counts.entry(format!("{namespace} {user}")).or_default() += count);
    counts.into_iter().collect()
}
