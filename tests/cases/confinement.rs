//! Jobs that must stay on their pool's nodes.

use super::*;

pub fn cases() -> Vec<Case> {
    [levels, other_nodes, several_pools, changes].iter().flat_map(|cases| cases()).collect()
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
