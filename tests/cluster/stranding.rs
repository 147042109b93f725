//! Jobs on an untidy cluster, with the real scheduler and the admission plugins that could refuse what we add.

use serde_json::json;

use crate::cases::generated::Generator;
use crate::cases::untidy::{can_start, fits};
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Server, eventually, shipped_policy};

#[test]
fn the_scheduler_finds_a_node_for_every_job_that_had_one() {
    let mut generator = Generator::seeded(22);
    let nodes = generator.untidy_nodes();
    let mut cluster = shared::cluster_of(&nodes);
    cluster.start_controllers();
    let _server = Server::start(&cluster, &shipped_policy(), &[]);
    let mut placed = 0;
    for index in 0..60 {
        let (name, job) = (format!("runner-a-project-1-concurrent-{index}-x"), generator.placed_job());
        let injected = cluster.api.acting_as(RUNNER).create_pod("gitlab-runner", &job.clone().named(&name)).ok();
        let chosen = cluster
            .node_of("gitlab-runner", &name)
            .map(|name| nodes.iter().find(|node| node["metadata"]["name"] == name).unwrap());
        // This also shows that the quick property's filter is the scheduler's.
        assert_eq!(chosen.is_some(), nodes.iter().any(|node| fits(&injected, node)), "{injected}");
        if nodes.iter().any(|node| fits(&job, node) && can_start(&job, node)) {
            assert!(chosen.is_some_and(|node| can_start(&job, node)), "{job} went to {chosen:?}");
            placed += 1;
        }
    }
    assert!(placed > 15, "only {placed} jobs had a node");
}

#[test]
fn a_runtime_class_a_namespaces_selector_and_its_allow_list_are_respected() {
    let mut cluster = cluster_of(&nodes(), &["--enable-admission-plugins=PodTolerationRestriction,PodNodeSelector"]);
    cluster.start_controllers();
    let _server = Server::start(&cluster, &shipped_policy(), &[]);
    let runner = cluster.api.acting_as(RUNNER);
    let annotate = |annotations| {
        cluster
            .api
            .send("PATCH", "/api/v1/namespaces/gitlab-runner", &json!({"metadata": {"annotations": annotations}}))
            .ok()
    };
    let run = |index: usize, spec, warning: &str| {
        let (name, job) =
            (format!("runner-a-project-1-concurrent-{index}-x"), job_with_helper("v19.2.0").with_spec(spec));
        eventually(warning, || {
            let answer = runner.try_pod("gitlab-runner", &job);
            answer.is_ok() && answer.warnings.iter().any(|each| each.contains(warning))
        });
        runner.create_pod("gitlab-runner", &job.named(&name)).ok();
        cluster.node_of("gitlab-runner", &name).unwrap()
    };
    let class =
        json!({"metadata": {"name": "sandbox"}, "handler": "sandbox", "scheduling": {"nodeSelector": {"zone": "b"}}});
    cluster.api.send("POST", "/apis/node.k8s.io/v1/runtimeclasses", &class).ok();
    assert_eq!(run(0, json!({"runtimeClassName": "sandbox"}), "only nodes of another architecture"), "general-arm64");

    annotate(json!({"scheduler.alpha.kubernetes.io/node-selector": "zone=b"}));
    assert_eq!(run(1, json!({}), "only nodes of another architecture"), "general-arm64");

    let built_in = ["not-ready", "unreachable"]
        .map(|name| json!({"key": format!("node.kubernetes.io/{name}"), "operator": "Exists"}));
    annotate(json!({
        "scheduler.alpha.kubernetes.io/node-selector": "zone=a",
        "scheduler.alpha.kubernetes.io/tolerationsWhitelist": json!(built_in).to_string(),
    }));
    eventually("the new selector", || {
        runner.try_pod("gitlab-runner", &job()).body["spec"]["nodeSelector"]["zone"] == "a"
    });
    assert_eq!(run(2, json!({}), "tolerationsWhitelist annotation forbids it"), "general-amd64");
}
