//! `report` says "safe" only where enforcing harms nothing.

use serde_json::{Value, json};

use crate::adoption::set_installed_policy;
use crate::cases::generated::{Generator, NODES};
use crate::cases::offline::{binding, updated};
use crate::cases::policy;
use crate::cases::untidy::fits;
use crate::ledger::QUICKLY;
use crate::report::{backdate, catch_up, come_and_go, edit_ledger, now, pod_of};
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Cluster, Server, Tls, eventually, post};

pub fn auditing(pool: Value) -> Value {
    policy(pool).with(json!({"mode": "audit", "exempt": null}))
}

/// A server that has watched a quiet cluster for three days.
pub fn start(cluster: &Cluster, policy: &Value) -> Server {
    set_installed_policy(cluster, &policy.to_string());
    let server =
        Server::start(cluster, &policy.to_string(), &[QUICKLY, "--self-check-interval=0s", "--job-events=false"]);
    backdate(cluster);
    server
}

fn of_its_own_app(pod: Value, number: usize) -> Value {
    pod.with(json!({"metadata": {"labels": {"app": format!("app-{number}")}}}))
}

fn post_object(cluster: &Cluster, path: &str, object: Value) {
    cluster.api.send("POST", path, &object).ok();
}

#[test]
fn what_runs_now_is_judged_as_if_it_were_created_again() {
    let cluster = shared::cluster();
    let bind = |name: &str, node: &str| {
        post_object(
            &cluster,
            &format!("/api/v1/namespaces/apps/pods/{name}/binding"),
            binding(&nginx().named(name), node),
        )
    };
    cluster.api.create_pod("apps", &pod_of("Database", "orders", "orders-1", intruder())).ok();
    bind("orders-1", "general-amd64");
    let local = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/data"},
        "claimRef": {"namespace": "apps", "name": "data-db-0"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term("kubernetes.io/hostname", "In", &["ci-1"])]}},
    });
    post_object(&cluster, "/api/v1/persistentvolumes", json!({"metadata": {"name": "local"}, "spec": local}));
    let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let database = workload("StatefulSet", "db", &tolerate_all()).with_spec(json!({"volumeClaimTemplates": [claim]}));
    post_object(&cluster, "/apis/apps/v1/namespaces/apps/statefulsets", database);
    let class =
        json!({"metadata": {"name": "ci"}, "handler": "runc", "scheduling": {"tolerations": [ci_toleration()]}});
    post_object(&cluster, "/apis/node.k8s.io/v1/runtimeclasses", class);
    let sandboxed = workload("Deployment", "sandboxed", &nginx().with_spec(json!({"runtimeClassName": "ci"})));
    post_object(&cluster, "/apis/apps/v1/namespaces/apps/deployments", sandboxed);

    let _server = start(&cluster, &auditing(json!({})));
    for app in ["reader", "writer"] {
        let pod = pod_of("Queue", "mail", app, intruder()).with(json!({"metadata": {"labels": {"app": app}}}));
        come_and_go(&cluster, DEVELOPER, "apps", pod);
    }
    catch_up(&cluster);
    let found = [
        "rejected: Database orders",
        "stranded: StatefulSet db",
        "rejected: Deployment sandboxed",
        "app: \"reader\"",
        "app: \"writer\"",
    ];
    cluster.runner_gate(&["report"]).expect(1, &found);
}

#[test]
fn what_was_not_recorded_counts_against_safe() {
    let cluster = shared::cluster();
    let exempting = auditing(json!({})).with(json!({"exempt": {"namespaces": ["apps"]}}));
    let server = start(&cluster, &exempting);
    let says = |code: i32, text: &str| {
        eventually(text, || {
            Some(cluster.runner_gate(&["report"])).is_some_and(|ran| ran.code == code && ran.stdout.contains(text))
        });
    };
    says(0, "safe to move to warn");

    let mut connection = Tls::of(&cluster).connect(server.port).unwrap();
    let on_arm = job().with_spec(json!({"nodeSelector": {"zone": "b"}}));
    for project in 0..900 {
        let pod = if project == 0 { on_arm.clone() } else { job() }
            .named(&format!("runner-a-project-{project}-concurrent-0-x"));
        post(&mut connection, "/mutate", review(&RUNNER.into(), "gitlab-runner", &pod, None).to_string().as_bytes())
            .unwrap();
    }
    catch_up(&cluster);
    says(0, "Jobs by project");
    cluster.write("draft.json", &auditing(json!({"nodes": {"placement": "require"}})).to_string());
    cluster
        .runner_gate(&["report", "--policy=draft.json"])
        .expect(1, &["stranded: jobs", "installed policy exempts namespace apps"]);

    set_installed_policy(&cluster, &auditing(json!({})).to_string());
    server.set_policy(&cluster, &auditing(json!({})).to_string());
    says(1, "namespace apps was exempt, and not recorded");
}

/// One request of a history, which can be played again.
struct Step {
    user: &'static str,
    namespace: &'static str,
    pod: Value,
    then: Then,
    stays: bool,
}

enum Then {
    Nothing,
    Update(Value),
    Bind(&'static str),
}

impl Step {
    fn new(generator: &mut Generator, index: usize, is_quiet: bool) -> Self {
        let placement = if is_quiet || generator.one_in(2) { json!({}) } else { generator.placement() };
        let (user, namespace, pod) = match generator.0.u8(..4) {
            0 => (RUNNER, "gitlab-runner", job().named(&format!("runner-a-project-{index}-concurrent-0-x"))),
            1 => (REPLICA_SETS, "apps", pod_of("ReplicaSet", "web-5d", &format!("web-{index}"), nginx())),
            _ => (
                DEVELOPER,
                generator.pick(&["apps", "monitoring"]),
                pod_of("Queue", "mail", &format!("mail-{index}"), nginx()),
            ),
        };
        let then = match generator.0.u8(..if is_quiet { 1 } else { 8 }) {
            1 => Then::Update(
                json!({"spec": {"tolerations": generator.placement()["tolerations"].as_array().cloned().unwrap_or_default()}}),
            ),
            2 => Then::Bind(generator.pick(&NODES[..5])),
            _ => Then::Nothing,
        };
        Self { user, namespace, pod: pod.with_spec(placement), then, stays: generator.one_in(3) }
    }

    /// Returns whether it was rejected, or lost its last node.
    fn play(&self, cluster: &Cluster) -> bool {
        let (api, nodes) = (cluster.api.acting_as(self.user), nodes());
        let path =
            format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.pod["metadata"]["name"].as_str().unwrap());
        cluster.api.delete(&path);
        let created = api.create_pod(self.namespace, &self.pod);
        if created.is_rejected_for("runner-gate") {
            return true;
        }
        let answer = match &self.then {
            Then::Nothing => None,
            // No scheduler puts a job on a node that its selector rules out.
            Then::Bind(name)
                if self.user == RUNNER
                    && !nodes.iter().any(|node| node["metadata"]["name"] == *name && fits(&created.body, node)) =>
            {
                None
            }
            Then::Update(change) => Some(api.send("PUT", &path, &updated(&created.body, change))),
            Then::Bind(node) => Some(api.send("POST", &format!("{path}/binding"), &binding(&self.pod, node))),
        };
        if !self.stays {
            cluster.api.delete(&path).ok();
        }
        let has_node = |pod: &Value| nodes.iter().any(|node| fits(pod, node));
        answer.is_some_and(|answer| answer.is_rejected_for("runner-gate"))
            || (has_node(&self.pod) && !has_node(&created.body))
    }
}

#[test]
fn after_any_history_safe_means_that_enforcing_harms_nothing() {
    // Most of the time goes in waiting for a policy to load.
    let outcomes: Vec<Outcome> = std::thread::scope(|scope| {
        let shares =
            [0..5, 5..10, 10..14].map(|seeds| scope.spawn(|| seeds.map(report_and_enforce).collect::<Vec<_>>()));
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    let safe = outcomes.iter().filter(|outcome| outcome.was_safe).count();
    let harmed = outcomes.iter().filter(|outcome| outcome.was_harmed).count();
    println!("{safe} histories were safe, and enforcing harmed {harmed}");
    assert!(safe >= 3 && harmed >= 4);
}

struct Outcome {
    was_safe: bool,
    was_harmed: bool,
}

fn report_and_enforce(seed: u64) -> Outcome {
    let (cluster, mut generator, is_quiet) = (shared::cluster(), Generator::seeded(seed), seed < 2);
    let wanted = auditing(
        json!({"nodes": {"placement": generator.pick(&["prefer", "require"]), "confine": generator.pick(&["none", "all"])}}),
    );
    let history: Vec<Step> = (0..5).map(|index| Step::new(&mut generator, index, is_quiet)).collect();
    let earlier = Step { stays: true, then: Then::Nothing, ..Step::new(&mut generator, 9, is_quiet) };
    earlier.play(&cluster);
    let mut server = start(&cluster, &wanted);
    let (upset, unseen) = (if is_quiet { 9 } else { seed % 6 }, &history[0]);
    match upset {
        0 => {
            server.process.kill();
            unseen.play(&cluster);
            server = Server::start(&cluster, &wanted.to_string(), &[QUICKLY]);
            // As if that had taken ten minutes. A shorter gap only lowers the figure.
            edit_ledger(&cluster, |ledger| ledger["watched"] = json!([[0, now() - 600], [now(), now()]]));
        }
        1 => {
            server.set_policy(&cluster, &wanted.clone().with(json!({"exempt": {"namespaces": ["*"]}})).to_string());
            unseen.play(&cluster);
            server.set_policy(&cluster, &wanted.to_string());
        }
        2 => {
            unseen.play(&cluster);
            let mut connection = Tls::of(&cluster).connect(server.port).unwrap();
            for number in 0..1500 {
                let flood = review(&DEVELOPER.into(), "jenkins", &of_its_own_app(tolerate_all(), number), None);
                post(&mut connection, "/validate", flood.to_string().as_bytes()).unwrap();
            }
        }
        _ => drop(unseen.play(&cluster)),
    }
    assert!(!history[1..].iter().any(|step| step.play(&cluster)), "audit mode harmed a pod");
    catch_up(&cluster);
    let report = cluster.runner_gate(&["report"]);
    assert!(report.code == 0 || (report.code == 1 && !is_quiet), "seed {seed}: {}{}", report.stdout, report.stderr);

    server.set_policy(&cluster, &wanted.with(json!({"mode": "enforce"})).to_string());
    let harm = history.iter().chain([&earlier]).find(|step| step.play(&cluster));
    assert!(
        report.code == 1 || harm.is_none(),
        "seed {seed}: {} was harmed after\n{}",
        harm.unwrap().pod,
        report.stdout
    );
    Outcome { was_safe: report.code == 0, was_harmed: harm.is_some() }
}
