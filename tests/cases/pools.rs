//! Several pools.

use super::*;

const GPU_RUNNER: &str = "system:serviceaccount:gpu-runner:gitlab-runner";

pub fn cases() -> Vec<Case> {
    let with_pool = |pool: Value| {
        let mut policy = policy(json!({}));
        policy["pools"].as_array_mut().unwrap().push(pool);
        policy
    };
    let runner = |namespace: &str| json!({"namespace": namespace, "serviceAccount": "gitlab-runner"});
    let gpu = json!({
        "name": "gpu", "runners": [runner("gpu-runner")],
        "nodes": {"taints": ["accel=gpu:NoSchedule"], "label": "accel=gpu"},
    });
    let separate = with_pool(gpu.clone());
    let listed_twice = with_pool(gpu.clone().with(json!({"runners": [runner("gitlab-runner")]})));
    let gpu_in_audit = with_pool(gpu.clone().with(json!({"mode": "audit"})));
    let gpu_nodes_dedicated =
        gpu.clone().with(json!({"nodes": {"taints": ["dedicated=gpu:NoSchedule"], "label": "dedicated=gpu"}}));
    let same_nodes = with_pool(gpu.with(json!({"name": "team", "nodes": policy(json!({}))["pools"][0]["nodes"]})));

    let with_neighbour = |nodes: Value| {
        let neighbour = json!({"namespace": "gitlab-runner", "serviceAccount": "other"});
        let mut policy =
            with_pool(json!({"name": "arm", "runners": [neighbour], "jobs": {"arch": "arm64"}}).with(nodes));
        policy["pools"][0]["nodes"]["placement"] = json!("require");
        policy
    };
    let beside_others = with_neighbour(json!({}));
    let on_same_nodes = with_neighbour(json!({"nodes": policy(json!({}))["pools"][0]["nodes"]}));
    let pause =
        |name: &str, spec: Value| runner_case(name, pause_pod().with_spec(spec)).by(REPLICA_SETS).labelled("ci");
    let on_ci = json!({"nodeSelector": {"dedicated": "gitlab-runner"}, "tolerations": [ci_toleration()]});
    let same_key = with_pool(gpu_nodes_dedicated);
    let mut same_taint = same_nodes.clone();
    same_taint["pools"][0]["nodes"]["label"] = json!("team=first");

    let gpu_toleration = toleration("accel", "gpu", "NoSchedule");
    let wants_gpu = json!({"tolerations": [gpu_toleration]});
    let wants_both = nginx().with_spec(json!({"tolerations": [ci_toleration(), gpu_toleration]}));
    let tolerates_all = json!({"tolerations": [{"operator": "Exists"}]});
    let not_dedicated = |values: &[&str]| requirement("dedicated", "NotIn", values);
    let not_ci = not_dedicated(&["gitlab-runner"]);
    let partly_away = [term("dedicated", "NotIn", &["gpu", "db"]), term("zone", "Exists", &[])];
    let not_gpu = requirement("accel", "NotIn", &["gpu"]);
    let gpu_job = |name: &str| case(name, job()).by(GPU_RUNNER).within("gpu-runner");
    vec![
        gpu_job("each runner gets its own pool")
            .under(&separate)
            .labelled("gpu")
            .then(wants_gpu.clone())
            .then(prefers("accel", "gpu")),
        job_case("a job is an ordinary pod to another pool", job().with_spec(wants_gpu.clone()))
            .under(&separate)
            .rejected(&["pool \"gpu\""]),
        job_case("a job is injected by one pool and steered from another", job().with_spec(tolerates_all.clone()))
            .under(&separate)
            .then(tolerates_all)
            .then(json!({"nodeSelector": {"kubernetes.io/os": "linux"}}))
            .then(requiring(&[json!({"matchExpressions": [not_gpu]})])),
        case("steered from both", tolerate_all())
            .under(&separate)
            .then(requiring(&[json!({"matchExpressions": [not_gpu, not_ci]})])),
        case("pools with one label key share a requirement", tolerate_all()).under(&same_key).then(requiring(&[term(
            "dedicated",
            "NotIn",
            &["gitlab-runner", "gpu"],
        )])),
        case("a term gains only the values that it lacks", tolerate_all().with_spec(requiring(&partly_away)))
            .under(&same_key)
            .then(requiring(&[
                json!({"matchExpressions": [not_dedicated(&["gpu", "db"]), not_ci]}),
                json!({
                    "matchExpressions": [requirement("zone", "Exists", &[]), not_dedicated(&["gitlab-runner", "gpu"])],
                }),
            ])),
        case("a label that pools share is avoided once", tolerate_all())
            .under(&same_nodes)
            .then(requiring(&[json!({"matchExpressions": [not_ci]})])),
        case("both pools are named in one rejection", wants_both.clone())
            .under(&separate)
            .rejected(&["pool \"ci\"", "pool \"gpu\""]),
        case("one pool rejects while the other audits", wants_both)
            .under(&gpu_in_audit)
            .rejected(&["pool \"ci\""])
            .warned("pool \"gpu\" is in audit mode"),
        job_case("a runner in two pools is injected by the first", job()).under(&listed_twice),
        job_case("a runner in two pools may use both", job().with_spec(wants_gpu))
            .under(&listed_twice)
            .then(json!({"tolerations": [gpu_toleration, ci_toleration()]})),
        runner_case(
            "a pause pod goes to the pool that it selects",
            pause_pod().with_spec(json!({"nodeSelector": {"accel": "gpu"}})),
        )
        .by(REPLICA_SETS)
        .under(&listed_twice)
        .labelled("gpu")
        .then(json!({"tolerations": [gpu_toleration]})),
        pause(
            "a pause pod that may be another runner's keeps its nodes",
            json!({"nodeSelector": {"kubernetes.io/os": "windows"}}),
        )
        .under(&beside_others),
        pause("a pause pod that names one pool's nodes is that pool's", on_ci.clone())
            .under(&beside_others)
            .then(json!({"nodeSelector": {"kubernetes.io/arch": "amd64"}})),
        pause("a pause pod on shared nodes gets no architecture", on_ci.clone()).under(&on_same_nodes),
        case("a job with other labels is not offered an entry without them", job().with_spec(on_ci.clone()))
            .by(RUNNER)
            .within("gitlab-runner")
            .under(&policy(json!({"runners": [runner("gitlab-runner").with(json!({"podLabels": {"tier": "big-*"}}))]})))
            .rejected(&[r#"only if they have the labels {tier: "big-*"}"#]),
        case("a user's job is offered an entry for that user", job().with_spec(on_ci))
            .rejected(&[r#"`- {user: "developer", jobNamespaces: ["apps"]}`"#]),
        case(
            "a job is bound to a node that has its pool's taint and another's label",
            job().with_spec(json!({"tolerations": [ci_toleration()]})),
        )
        .within("gitlab-runner")
        .under(&same_taint)
        .doing(Action::Bind("ci-1")),
        job_case("two pools share nodes: the first", job()).under(&same_nodes),
        gpu_job("two pools share nodes: the second")
            .under(&same_nodes)
            .placed()
            .labelled("team")
            .then(json!({"nodeSelector": null})),
    ]
}

pub fn any_value() -> Vec<Case> {
    let tolerating = |spelling: &str| policy(json!({"jobs": {"tolerations": [spelling]}}));
    let by_key = json!({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"});
    vec![
        job_case("a toleration for any value", job())
            .under(&tolerating("nvidia.com/gpu=*:NoSchedule"))
            .then(json!({"tolerations": [ci_toleration(), by_key]})),
        job_case(
            "one for a single value does not replace it",
            job().with_spec(json!({"tolerations": [toleration("nvidia.com/gpu", "a", "NoSchedule")]})),
        )
        .under(&tolerating("nvidia.com/gpu = * : noschedule"))
        .then(json!({"tolerations": [toleration("nvidia.com/gpu", "a", "NoSchedule"), ci_toleration(), by_key]})),
        job_case("a toleration with no value is for a taint with none", job())
            .under(&tolerating("nvidia.com/gpu:NoSchedule"))
            .then(json!({"tolerations": [ci_toleration(), toleration("nvidia.com/gpu", "", "NoSchedule")]})),
    ]
}
