//! Jobs that must stay on their pool's nodes.

use super::*;

pub fn cases() -> Vec<Case> {
    [levels, other_nodes, ways_out, several_pools, pools_with_a_node, changes]
        .iter()
        .flat_map(|cases| cases())
        .collect()
}

fn confining(level: &str) -> Value {
    policy(json!({"nodes": {"confine": level}}))
}

fn in_pool() -> Value {
    json!({"nodeSelector": {"dedicated": "gitlab-runner"}})
}

fn confined(name: &str, pod: Value) -> Case {
    let own_affinity = json!({"affinity": {"nodeAffinity": {PREFERRED: null}}});
    let is_open = pod["spec"]["affinity"]["nodeAffinity"].is_null();
    let case = job_case(name, pod).under(&confining("all")).then(in_pool());
    let case = case.then(if is_open { json!({"affinity": null}) } else { own_affinity });
    case.then_metadata(json!({"labels": {CONFINED_LABEL: "ci"}}))
}

fn levels() -> Vec<Case> {
    let with_context = |list: &str, index: usize, context: Value| {
        let mut pod = job();
        pod["spec"][list][index]["securityContext"] = context;
        pod
    };
    let mut with_host_path = job();
    with_host_path["spec"]["volumes"][0] = json!({"name": "repo", "hostPath": {"path": "/"}});
    let privileged = [
        ("a privileged service", with_context("containers", 2, json!({"privileged": true}))),
        ("a privileged init container", with_context("initContainers", 0, json!({"privileged": true}))),
        ("a capability past baseline", with_context("containers", 0, json!({"capabilities": {"add": ["SYS_ADMIN"]}}))),
        ("a hostPath", with_host_path),
        ("the host's processes", job().with_spec(json!({"hostPID": true}))),
        ("the host's network", job().with_spec(json!({"hostNetwork": true}))),
        ("the host's IPC", job().with_spec(json!({"hostIPC": true}))),
    ];
    let harmless = with_context("containers", 0, json!({"privileged": false, "capabilities": {"add": ["CHOWN"]}}));
    let manual = policy(json!({"nodes": {"confine": "all", "placement": "manual"}}));
    let at_zero = policy(json!({"nodes": {"confine": "all", "taints": null, "label": "pool=later"}}));
    let mut cases = Vec::from(privileged.map(|(name, pod)| confined(name, pod).under(&confining("privileged"))));
    cases.extend([
        job_case("a job that cannot reach the host follows placement", harmless).under(&confining("privileged")),
        confined("every job under all", job()),
        confined("under manual it gets the toleration too", job()).under(&manual),
        confined("a pool scaled to zero", job())
            .under(&at_zero)
            .then(json!({"tolerations": null, "nodeSelector": {"dedicated": null, "pool": "later"}})),
        job_case("warn mode holds it back", job())
            .under(&confining("all").with(json!({"mode": "warn"})))
            .warned("would confine this job with label runner-gate/confined=ci, node selector dedicated=gitlab-runner"),
        case("another pod is not confined", nginx().with_spec(json!({"hostPID": true}))).under(&confining("all")),
    ]);
    cases
}

fn other_nodes() -> Vec<Case> {
    let database = || job().with_spec(json!({"nodeSelector": {"dedicated": "db"}}));
    let excepting = |entry: Value| {
        let entry = entry.with(json!({"namespace": "gitlab-runner", "reason": "Backups"}));
        confining("all").with(json!({"exceptions": [entry]}))
    };
    let labelled = json!([{"namespace": "gitlab-runner", "serviceAccount": "*", "podLabels": {"tier": "public"}}]);
    vec![
        confined("another value of the label", database()).rejected(&[
            "must run on nodes with the label dedicated=gitlab-runner",
            "asks for dedicated=db",
            "KUBERNETES_NODE_SELECTOR_",
        ]),
        confined("another node by name", job().with_spec(json!({"nodeName": "general-amd64"})))
            .rejected(&["spec.nodeName is general-amd64"]),
        confined("an affinity against the pool", job().with_spec(requiring(&[term("dedicated", "DoesNotExist", &[])])))
            .rejected(&["allows only other nodes"]),
        confined("an affinity for another node", job().with_spec(requiring(&[node_name_term("gpu-1")])))
            .rejected(&["allows only other nodes"]),
        confined("a label that only other nodes have", selecting("zone", "a")).rejected(&["allows only other nodes"]),
        confined("which a pool at zero may come to have", selecting("zone", "a"))
            .under(&policy(json!({"nodes": {"confine": "all", "taints": null, "label": "pool=later"}})))
            .then(json!({"tolerations": null, "nodeSelector": {"dedicated": null, "pool": "later"}})),
        confined(
            "an architecture that an autoscaler may add",
            job_with_helper("arm64-v19.3.0").with_spec(json!({"nodeSelector": {"kubernetes.io/arch": "arm64"}})),
        )
        .then(json!({"nodeSelector": {"kubernetes.io/arch": "arm64"}}))
        .warned("its helper image is built for arm64"),
        confined("a selector of its own stays", job().with_spec(json!({"nodeSelector": {"tenant": "production"}}))),
        job_case("an exception lets a job out by the account that it gets", job())
            .under(&excepting(json!({"serviceAccount": "ci-job"}))),
        confined("an exception for another account", job()).under(&excepting(json!({"serviceAccount": "deployer"}))),
        confined("an exception that has expired lets no job out", database())
            .under(&excepting(json!({"expires": "2020-01-01"})))
            .rejected(&["its exception \"Backups\" expired after 2020-01-01"]),
        confined("a job that fits no entry", with_label(job(), "tier", "other"))
            .under(&policy(json!({"runners": labelled, "nodes": {"confine": "all"}})))
            .rejected(&["lacks the pod labels"]),
    ]
}

fn selecting(key: &str, value: &str) -> Value {
    job().with_spec(json!({"nodeSelector": {key: value}}))
}

fn with_gpu_pool(mut policy: Value, runners: Value, nodes: Value) -> Value {
    let nodes = json!({"taints": ["accel=gpu:NoSchedule"], "label": "accel=gpu"}).with(nodes);
    policy["pools"].as_array_mut().unwrap().push(json!({"name": "gpu", "runners": runners, "nodes": nodes}));
    policy
}

fn ways_out() -> Vec<Case> {
    let own_runners = confining("all")["pools"][0]["runners"].take();
    let beside_gpus =
        with_gpu_pool(confining("all"), json!([{"namespace": "ml", "serviceAccount": "runner"}]), json!({}));
    let manual_confines =
        with_gpu_pool(confining("none"), own_runners, json!({"placement": "manual", "confine": "all"}));
    let with_record = |pod: Value, record: &str| {
        pod.with(json!({"metadata": {"annotations": {"runner-gate/injected-natively": record}}}))
    };
    let for_gpus = || job().with_spec(json!({"tolerations": [toleration("accel", "gpu", "NoSchedule")]}));
    let on_gpus = |name: &str, pod: Value| {
        let case = runner_case(name, pod).under(&manual_confines).then(json!({"nodeSelector": {"accel": "gpu"}}));
        case.then_metadata(json!({"labels": {CONFINED_LABEL: "gpu"}}))
    };
    let add_on = confining("all").with(json!({"exceptions": [{"namespace": "apps", "reason": "An add-on"}]}));
    let crowd: Value = (0..1001).map(|index| (format!("key-{index}"), "")).collect();
    vec![
        confined("another namespace", job())
            .within("apps")
            .rejected(&["namespace apps is not among", "KUBERNETES_NAMESPACE_OVERWRITE"]),
        confined("the namespace of an add-on with an exception", job())
            .within("apps")
            .under(&add_on)
            .rejected(&["namespace apps is not among"]),
        confined(
            "a record that hides what rules out another pool",
            with_record(for_gpus().with_spec(json!({"nodeSelector": {"accel": "none"}})), "selector:accel"),
        )
        .under(&beside_gpus)
        .rejected(&["pool \"gpu\""]),
        on_gpus(
            "a record that hides the asking for a manual pool",
            with_record(for_gpus(), "toleration:accel=gpu:NoSchedule"),
        )
        .labelled("gpu"),
        on_gpus("another pool's label does not hide it either", with_label(for_gpus(), "runner-gate/pool", "ci")).then(
            json!({
                "serviceAccountName": "ci-job",
                "nodeSelector": {"kubernetes.io/arch": "amd64"},
                "tolerations": [toleration("accel", "gpu", "NoSchedule"), ci_toleration()],
            }),
        ),
        confined("more than the API server's own rules could read", job().with(json!({"metadata": {"labels": crowd}})))
            .rejected(&["too large for pool \"ci\" to confine"]),
    ]
}

fn pools_with_a_node() -> Vec<Case> {
    let runners = confining("all")["pools"][0]["runners"].take();
    let second = json!({"taints": ["metal:NoSchedule"], "label": "metal=", "confine": "all"});
    let both = with_gpu_pool(confining("all"), runners, second);
    let mut first_at_zero = both.clone();
    first_at_zero["pools"][0]["nodes"]["label"] = json!("pool=later");
    let metal = json!({"key": "metal", "operator": "Equal", "effect": "NoSchedule"});
    let on_metal = |name: &str, pod: Value| {
        let placement = json!({"nodeSelector": {"dedicated": null, "metal": "", "kubernetes.io/arch": "arm64"}, "tolerations": [metal, ci_toleration()]});
        let case = confined(name, pod).under(&both).then(placement).warned("its helper image is built for arm64");
        case.then_metadata(json!({"labels": {CONFINED_LABEL: "gpu"}}))
    };
    let for_arm = || job_with_helper("arm64-v19.3.0");
    vec![
        on_metal(
            "a selector that fits only the second pool",
            for_arm().with_spec(json!({"nodeSelector": {"kubernetes.io/arch": "arm64"}})),
        ),
        on_metal("a helper that runs only in the second pool", for_arm()),
        on_metal(
            "a job that has a node does not wait for a pool at zero",
            for_arm().with_spec(json!({"tolerations": [metal]})),
        )
        .under(&first_at_zero),
        confined("any other job waits for the first pool to grow", job())
            .under(&first_at_zero)
            .then(json!({"nodeSelector": {"dedicated": null, "pool": "later"}})),
    ]
}

fn several_pools() -> Vec<Case> {
    let mut both = confining("all");
    let gpu = json!({
        "name": "gpu", "runners": both["pools"][0]["runners"],
        "nodes": {"taints": ["accel=gpu:NoSchedule"], "label": "accel=gpu", "placement": "manual"},
    });
    both["pools"].as_array_mut().unwrap().push(gpu);
    let mut only_manual_confines = both.clone();
    only_manual_confines["pools"][0]["nodes"]["confine"] = json!("none");
    only_manual_confines["pools"][1]["nodes"]["confine"] = json!("all");
    let tolerating = job().with_spec(json!({"tolerations": [toleration("accel", "gpu", "NoSchedule")]}));
    vec![
        confined("a job that asks for neither pool gets the first", job()).under(&both),
        runner_case("a job may use its other pool", tolerating)
            .under(&both)
            .labelled("gpu")
            .then(json!({"nodeSelector": {"accel": "gpu"}}))
            .then_metadata(json!({"labels": {CONFINED_LABEL: "gpu"}})),
        job_case("a manual pool confines only the jobs that it takes", job()).under(&only_manual_confines),
    ]
}

fn changes() -> Vec<Case> {
    let stored = || {
        with_label(job(), CONFINED_LABEL, "ci")
            .with_spec(in_pool())
            .with_spec(json!({"tolerations": [ci_toleration()]}))
    };
    let gated = stored().with_spec(json!({"schedulingGates": [{"name": "queue"}]}));
    let elsewhere = json!({"spec": requiring(&[term("dedicated", "In", &["db"])])});
    let cases = [
        case("a confined job is bound elsewhere", stored())
            .doing(Action::Bind("general-amd64"))
            .rejected(&["target.name is general-amd64"]),
        case("a confined job is bound to its pool", stored()).doing(Action::Bind("ci-1")),
        case("a job from an outage is bound elsewhere", job()).doing(Action::Bind("general-amd64")),
        case("an update aims a confined job elsewhere", gated)
            .doing(Action::Update(elsewhere))
            .rejected(&["this update takes it off them"]),
    ];
    cases.map(|case| case.within("gitlab-runner").under(&confining("all"))).into()
}
