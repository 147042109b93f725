//! Updates and bindings of pods that already exist.

use super::*;

pub fn cases() -> Vec<Case> {
    updates().into_iter().chain(bindings()).collect()
}

fn updates() -> Vec<Case> {
    let update = |name: &str, old: Value, spec: Value| case(name, old).doing(Action::Update(json!({"spec": spec})));
    let on = |node: &str| nginx().with_spec(json!({"nodeName": node}));
    let gated = |pod: Value| pod.with_spec(json!({"schedulingGates": [{"name": "queue"}]}));
    let adds = |toleration: Value| json!({"tolerations": [toleration]});
    let adds_all = || adds(json!({"operator": "Exists"}));
    let selects_pool = || json!({"nodeSelector": {"dedicated": "gitlab-runner"}});
    let injected_job = job().with(json!({"metadata": {"labels": {"runner-gate/pool": "ci"}}}));
    let label = json!({"metadata": {"labels": {"seen": "yes"}}});
    let tolerates = ["tolerates its taint dedicated=gitlab-runner:NoExecute", "out of the update"];
    vec![
        update("adds the toleration", nginx(), adds(ci_toleration()))
            .rejected(&["names its taint dedicated=gitlab-runner:NoExecute"]),
        update("adds an unrelated toleration", nginx(), adds(toleration("spot", "", "NoSchedule"))),
        update("a pending pod tolerates everything", nginx(), adds_all()).rejected(&tolerates),
        update("a pod on the pool tolerates everything", on("ci-1"), adds_all()).rejected(&tolerates),
        update("a pod elsewhere tolerates everything", on("general-amd64"), adds_all()),
        update(
            "a pod that rules the pool out tolerates it",
            nginx().with_spec(json!({"nodeSelector": {"dedicated": "db"}})),
            adds(ci_toleration()),
        ),
        update("a gated pod selects the pool", gated(nginx()), selects_pool())
            .rejected(&["spec.nodeSelector asks for its label"]),
        update("a gated pod requires a pool node", gated(nginx()), requiring(&[node_name_term("ci-1")]))
            .rejected(&["spec.affinity.nodeAffinity"]),
        update("a queue places a gated job", gated(job().with_spec(adds(ci_toleration()))), selects_pool())
            .within("gitlab-runner"),
        update("an old offender gains the toleration", nginx().with_spec(selects_pool()), adds(ci_toleration()))
            .rejected(&tolerates),
        update("an old offender gains an unrelated toleration", intruder(), adds(toleration("spot", "", "NoSchedule"))),
        update(
            "a queue places a job that tolerates everything",
            gated(injected_job.clone().with_spec(adds_all())),
            selects_pool(),
        )
        .under(&policy(json!({})).with(json!({"backstop": true}))),
        update("the pool's label alone opens nothing", gated(injected_job), adds(ci_toleration()))
            .rejected(&["names its taint"]),
        update("a runner updates its job", job(), adds(ci_toleration())).by(RUNNER).within("gitlab-runner"),
        update("audit admits an update", nginx(), adds(ci_toleration()))
            .under(&policy(json!({})).with(json!({"mode": "audit"})))
            .warned("would reject"),
        case("labelling an old offender", intruder().with_spec(json!({"nodeName": "ci-1"})))
            .doing(Action::Update(label.clone())),
        runner_case("an update is never injected", job()).doing(Action::Update(label)),
    ]
}

fn bindings() -> Vec<Case> {
    let bind = |name: &str, pod: Value, node: &'static str| case(name, pod).doing(Action::Bind(node));
    let refused = ["pool \"ci\"", "target.name is its node ci-1"];
    let steered = requiring(&[term("dedicated", "NotIn", &["gitlab-runner"])]);
    let daemon = || tolerate_all().with(owned_by("DaemonSet"));
    vec![
        bind("binding to the pool", nginx(), "ci-1").rejected(&refused),
        bind("binding an old offender", intruder(), "ci-1").rejected(&refused),
        bind("binding elsewhere", nginx(), "general-amd64"),
        bind("the scheduler is never asked", nginx(), "ci-1").by("system:kube-scheduler"),
        bind("an exempt user binds", nginx(), "ci-1").by(BREAK_GLASS),
        bind("a second scheduler binds a job", job().with_spec(json!({"tolerations": [ci_toleration()]})), "ci-1")
            .within("gitlab-runner"),
        bind("a second scheduler binds a DaemonSet pod", daemon(), "ci-1"),
        bind(
            "a person's copy of a job",
            job().with(json!({"metadata": {"labels": {"runner-gate/pool": "ci"}}})),
            "ci-1",
        )
        .within("gitlab-runner")
        .rejected(&refused),
        bind("a forged DaemonSet pod, which was steered", daemon().with_spec(steered), "ci-1").rejected(&refused),
    ]
}
