//! What a job's author can change in its pod gains it nothing that the policy denies.

use runner_gate::harness::Route;
use serde_json::{Value, json};

use crate::cases::generated::Generator;
use crate::cases::offline::{as_it_arrives, ask, create, engine, engine_on};
use crate::cases::untidy::fits;
use crate::cases::{CONFINED_LABEL, policy, with_label};
use crate::support::fixtures::*;

fn change(generator: &mut Generator) -> Value {
    let mut labels = json!({"tier": generator.pick(&[json!("public"), json!("big"), json!("other"), Value::Null])});
    for key in ["pod", "job.runner.gitlab.com/pod", "runner-gate/pool", CONFINED_LABEL, "runner.gitlab.com/pause-pod"] {
        if generator.one_in(4) {
            labels[key] = json!(generator.pick(&["a", "b", "true", "runner-a-project-42-concurrent-0"]));
        }
    }
    let native_record =
        "pool: account: required: preferred: selector:dedicated selector:accel toleration:accel=gpu:NoSchedule";
    let forged = [
        json!({"runner-gate/injected-natively": native_record}),
        json!({"project.runner.gitlab.com/id": "42"}),
        json!({}),
    ];
    let account = generator.pick(&["default", "default", "default", "gitlab-runner", "deployer", "ci-job"]);
    let spec = generator.placement().with(json!({"serviceAccountName": account}));
    json!({"metadata": {"labels": labels, "annotations": generator.pick(&forged)}, "spec": spec})
}

#[test]
fn no_change_gains_a_job_an_account_or_a_node() {
    let (mut generator, nodes) = (Generator::seeded(31), nodes());
    let (mut placed, mut rejected) = (0, 0);
    for _ in 0..40 {
        let mut pool = |name: &str, taint: &str, label: &str, tier: &str| {
            let labels = generator.pick(&[json!({"tier": tier}), Value::Null]);
            json!({
                "name": name, "runners": [{"namespace": "gitlab-runner", "serviceAccount": "*", "podLabels": labels}],
                "nodes": {
                    "taints": [taint], "label": label, "confine": generator.pick(&["all", "privileged"]),
                    "placement": generator.pick(&["allow", "prefer", "require", "manual"]),
                },
                "jobs": {"serviceAccount": "ci-job", "allowedAccounts": [], "projects": [{"id": 42, "serviceAccount": "deployer"}]},
            })
        };
        let pools = [
            pool("a", "dedicated=gitlab-runner:NoExecute", "dedicated=gitlab-runner", "public"),
            pool("b", "accel=gpu:NoSchedule", "accel=gpu", "big"),
        ];
        let policy = json!({"version": 1, "pools": pools[..generator.0.usize(1..=2)], "backstop": generator.one_in(2)});
        let engine = engine_on(&policy, &nodes).unwrap();
        let own_nodes = &["ci-1", "ci-2", "gpu-1"][..=policy["pools"].as_array().unwrap().len()];
        for _ in 0..60 {
            let sent = job().with_spec(json!({"hostPID": true})).with(change(&mut generator));
            let Ok(pod) = create(&engine, &RUNNER.into(), "gitlab-runner", &sent).result else {
                rejected += 1;
                continue;
            };
            let open: Vec<&str> = nodes
                .iter()
                .filter(|node| fits(&pod, node))
                .map(|node| node["metadata"]["name"].as_str().unwrap())
                .collect();
            assert!(open.iter().all(|node| own_nodes.contains(node)), "{sent}\nreaches {open:?} under {policy}");
            assert!(
                ["default", "ci-job"].contains(&pod["spec"]["serviceAccountName"].as_str().unwrap()),
                "{sent}\nunder {policy}"
            );
            placed += usize::from(!open.is_empty());
        }
    }
    assert!(placed > 300 && rejected > 500, "only {placed} had a node, and {rejected} were rejected");
}

#[test]
fn validation_rejects_a_job_that_was_moved_and_admits_one_that_mutation_missed() {
    let engine = engine(&policy(json!({"nodes": {"confine": "all"}})));
    let validate = |pod: &Value| {
        ask(&engine, Route::Validate, &review(&RUNNER.into(), "gitlab-runner", &as_it_arrives(pod), None), None)
    };
    let moved = validate(&with_label(job(), CONFINED_LABEL, "ci"));
    assert!(
        moved["status"]["message"].as_str().unwrap().contains("another webhook removed its node selector"),
        "{moved}"
    );
    let missed = validate(&job());
    assert!(
        missed["allowed"] == true && missed["warnings"][0].as_str().unwrap().contains("was not confined"),
        "{missed}"
    );
}
