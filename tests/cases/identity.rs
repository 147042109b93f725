//! Who is who.

use super::*;

const NAMES_TAINT: &str = "spec.tolerations[0] names its taint dedicated=gitlab-runner:NoExecute";

pub fn cases() -> Vec<Case> {
    [generations, impostors, controllers, exemptions, other_systems].iter().flat_map(|cases| cases()).collect()
}

fn generations() -> Vec<Case> {
    let stem = "runner-2yuzdyea--project-158-concurrent-0";
    let with_metadata = |metadata: Value| job().with(json!({"metadata": null})).with(json!({"metadata": metadata}));
    let annotations = job()["metadata"]["annotations"].take();
    let concrete = job_with_helper("v19.2.0").with_spec(json!({
        "initContainers": [{"name": "init-steps-bootstrap", "image": "gitlab-runner-helper:arm64-v19.2.0"}],
        "containers": [{"name": "build", "image": "alpine"}, {"name": "helper", "image": "a-service-with-that-alias:s390x"}],
    }));
    vec![
        job_case("runner up to 15.8", with_metadata(json!({"generateName": stem, "labels": {"pod": stem}}))),
        job_case(
            "runner 15.9 to 16.1",
            with_metadata(json!({"generateName": stem, "labels": {"pod": stem}, "annotations": annotations})),
        ),
        job_case(
            "runner 16.2 to 17.8",
            with_metadata(json!({"name": JOB_NAME, "labels": {"pod": stem}, "annotations": annotations})),
        ),
        job_case("runner 17.9 on", job()),
        job_case("runner 19.2 without a helper container", concrete)
            .then(json!({"nodeSelector": {"kubernetes.io/arch": "arm64"}}))
            .warned("its helper image is built for arm64"),
        job_case(
            "a name cut at 54 characters",
            with_metadata(json!({"name": "runner-abcdefghi-project-9223372036854775807-concurren-abcd1234"})),
        ),
        job_case(
            "the author overwrote the pod label",
            with_metadata(json!({"name": JOB_NAME, "labels": {"pod": "mine"}})),
        ),
        job_case("a manager of another release", job()).by("system:serviceaccount:gitlab-runner:shop-gitlab-runner"),
    ]
}

fn impostors() -> Vec<Case> {
    let aimed_job = || job().with_spec(json!({"tolerations": [ci_toleration()]}));
    let per_job = policy(json!({
        "runners": [{"namespace": "gitlab-runner", "serviceAccount": "gitlab-runner", "jobNamespaces": ["ci-job-*"]}],
    }));
    let any_namespace = policy(json!({"runners": [{"namespace": "*-runner", "serviceAccount": "gitlab-runner"}]}));
    vec![
        case("a person's copy of a job is not injected", job()).within("gitlab-runner"),
        case("a person's copy of a job is rejected", aimed_job()).within("gitlab-runner").rejected(&[NAMES_TAINT]),
        case("an unlisted runner is told what would trust it", aimed_job())
            .by("system:serviceaccount:gpu-runner:gitlab-runner")
            .rejected(&[
                NAMES_TAINT,
                "`- {namespace: gpu-runner, serviceAccount: gitlab-runner, jobNamespaces: [\"apps\"]}`",
            ]),
        case("a listed runner outside its job namespaces", job()).by(RUNNER),
        runner_case("a pod that a job creates", nginx().with(json!({"metadata": {"labels": {"pod": "web"}}}))),
        runner_case("a pod that a job aims at the pool", intruder()).rejected(&[NAMES_TAINT]),
        case("a forged pool label", intruder().with(json!({"metadata": {"labels": {"runner-gate/pool": "ci"}}})))
            .rejected(&[NAMES_TAINT]),
        runner_case("a namespace for each job", job())
            .under(&per_job)
            .within("ci-job-7")
            .placed()
            .warned("create serviceaccount ci-job -n ci-job-7"),
        runner_case("job namespaces replace the manager's own", job()).under(&per_job),
        runner_case("a wildcard namespace trusts each manager only at home", job())
            .under(&any_namespace)
            .within("gpu-runner"),
    ]
}

fn controllers() -> Vec<Case> {
    let daemon = |node: &str| tolerate_all().with(owned_by("DaemonSet")).with_spec(requiring(&[node_name_term(node)]));
    let few_daemons = policy(json!({})).with(json!({"exempt": {"daemonSetNamespaces": ["monitoring"]}}));
    let mirror = intruder().with_spec(json!({"nodeName": "ci-1"}));
    vec![
        runner_case("a pause pod keeps its account", pause_pod()).by(REPLICA_SETS).placed(),
        runner_case("a pause pod where controllers share one identity", pause_pod()).by(CONTROLLER_MANAGER).placed(),
        case("a pause pod outside the job namespaces", pause_pod()).by(REPLICA_SETS),
        case("a person's pause pod", pause_pod()).within("gitlab-runner"),
        runner_case("the manager may use the nodes", manager_pod()).by(REPLICA_SETS),
        case("a person's pod under the manager's account", manager_pod())
            .within("gitlab-runner")
            .rejected(&[NAMES_TAINT]),
        case("a namesake of the manager elsewhere", manager_pod()).by(REPLICA_SETS).rejected(&[NAMES_TAINT]),
        case("a DaemonSet pod", daemon("ci-1")).by(DAEMON_SETS),
        case("a DaemonSet pod where controllers share one identity", daemon("ci-1")).by(CONTROLLER_MANAGER),
        case("a forged DaemonSet owner", daemon("ci-1")).rejected(&["spec.affinity.nodeAffinity requires its nodes"]),
        case("a forged DaemonSet owner in a template", daemon("ci-1"))
            .by(REPLICA_SETS)
            .rejected(&["requires its nodes"]),
        case("the shared identity without a DaemonSet owner", intruder())
            .by(CONTROLLER_MANAGER)
            .rejected(&[NAMES_TAINT]),
        case("a listed DaemonSet", daemon("ci-1")).by(DAEMON_SETS).within("monitoring").under(&few_daemons),
        case("an unlisted DaemonSet on the pool", daemon("ci-1"))
            .by(DAEMON_SETS)
            .under(&few_daemons)
            .rejected(&["Keep the DaemonSet off these nodes, or have this added under exceptions"]),
        case("an unlisted DaemonSet elsewhere", daemon("general-amd64")).by(DAEMON_SETS).under(&few_daemons),
        case(
            "a pause label does not help an unlisted DaemonSet",
            daemon("ci-1").with(json!({"metadata": {"labels": pause_pod()["metadata"]["labels"]}})),
        )
        .by(DAEMON_SETS)
        .within("gitlab-runner")
        .under(&few_daemons)
        .rejected(&["Keep the DaemonSet off these nodes, or have this added under exceptions"]),
        case("a mirror pod", mirror).by("system:node:ci-1"),
    ]
}

fn exemptions() -> Vec<Case> {
    let exempting = policy(json!({})).with(json!({"exempt": {
        "namespaces": ["monitor*", "gitlab-runner"], "users": [BREAK_GLASS, "ops.*@example.com", "who?"], "groups": ["oncall-*"],
    }}));
    let in_group = |group: &str| Requester { user: DEVELOPER.into(), groups: vec![group.into()] };
    let cases = vec![
        case("kube-system", intruder()).within("kube-system"),
        case("an exempt namespace", intruder()).within("monitoring"),
        case("an exempt namespace is not steered", tolerate_all()).within("monitoring"),
        case("an exempt user", intruder()).by("ops.eu@example.com"),
        case("a dot is no wildcard", intruder()).by("opsXeu@example.com").rejected(&[NAMES_TAINT]),
        case("a question mark is no wildcard", intruder()).by("whom").rejected(&[NAMES_TAINT]),
        case("an exempt group", intruder()).by(in_group("oncall-eu")),
        case("a cluster admin", intruder()).by(in_group("system:masters")).rejected(&[NAMES_TAINT]),
        job_case("a job in an exempt namespace is still injected", job()),
    ];
    cases.into_iter().map(|case| case.under(&exempting)).collect()
}

fn other_systems() -> Vec<Case> {
    let labelled = |key: &str, value: &str| nginx().with(json!({"metadata": {"labels": {key: value}}}));
    let tolerating = json!({"tolerations": [toleration("dedicated", "ci", "NoSchedule")]});
    let other = |name: &str, policy: &str, user: &str, namespace: &'static str, pod: Value| {
        case(name, pod).under(&example(policy)).by(user).within(namespace)
    };
    let placed = |case: Case, pool: &str| case.labelled(pool).then(tolerating.clone()).then(prefers("dedicated", "ci"));
    let (arc, arc_runner) = (
        "system:serviceaccount:arc-systems:arc-gha-rs-controller",
        "system:serviceaccount:arc-runners:linux-gha-rs-kube-mode",
    );
    let (jenkins, tekton) =
        ("system:serviceaccount:jenkins:jenkins", "system:serviceaccount:tekton-pipelines:tekton-pipelines-controller");
    let actions = "actions-runner-controller";
    vec![
        placed(
            other("an Actions runner", actions, arc, "arc-runners", labelled("actions-ephemeral-runner", "True")),
            "actions",
        ),
        placed(
            other("an Actions workflow pod", actions, arc_runner, "arc-runners", labelled("runner-pod", "linux-abc")),
            "actions",
        ),
        other(
            "an Actions label with another value",
            actions,
            arc,
            "arc-runners",
            labelled("actions-ephemeral-runner", "False"),
        ),
        placed(other("a Jenkins agent", "jenkins", jenkins, "jenkins", labelled("jenkins/label", "maven")), "jenkins"),
        placed(
            other(
                "an Actions listener",
                actions,
                arc,
                "arc-systems",
                labelled("app.kubernetes.io/component", "runner-scale-set-listener"),
            ),
            "actions",
        ),
        placed(
            other("an Actions container step", actions, JOBS, "arc-runners", labelled("runner-pod", "linux-abc")),
            "actions",
        ),
        placed(
            other(
                "an Actions step with only its Job's labels",
                actions,
                JOBS,
                "arc-runners",
                labelled("job-name", "linux-abc-step-1f"),
            ),
            "actions",
        ),
        other("another Job beside the Actions runners", actions, JOBS, "arc-runners", labelled("job-name", "backup")),
        placed(
            other(
                "Tekton's affinity assistant",
                "tekton",
                STATEFUL_SETS,
                "ci-job-7",
                labelled("app.kubernetes.io/component", "affinity-assistant"),
            ),
            "tekton",
        ),
        placed(
            other("a buildx builder", "docker-buildx", REPLICA_SETS, "gitlab-runner", labelled("app", "buildx-ci0")),
            "buildx",
        ),
        placed(
            other(
                "a buildx builder with storage",
                "docker-buildx",
                STATEFUL_SETS,
                "gitlab-runner",
                labelled("app", "buildx-a0"),
            ),
            "buildx",
        ),
        other("GitLab's markers mean nothing to Jenkins", "jenkins", jenkins, "jenkins", job()),
        placed(
            other("a Tekton task", "tekton", tekton, "ci-job-7", labelled("tekton.dev/taskRun", "build-1")),
            "tekton",
        ),
        other(
            "a person's Tekton label",
            "tekton",
            DEVELOPER,
            "ci-job-7",
            labelled("tekton.dev/taskRun", "x").with_spec(tolerating.clone()),
        )
        .rejected(&["pool \"tekton\"", "names its taint dedicated=ci:NoSchedule"]),
    ]
}
