//! What a job gets.

use super::*;

const ARCH: &str = "kubernetes.io/arch";

pub fn cases() -> Vec<Case> {
    [placement, metadata, architecture, service_account, projects, modes].iter().flat_map(|cases| cases()).collect()
}

fn placement() -> Vec<Case> {
    let tolerating = |toleration: Value| json!({"tolerations": [toleration]});
    let keeps = |name: &str, spec: Value| job_case(name, job().with_spec(spec.clone())).then(spec);
    let linux = json!({"nodeSelector": {"kubernetes.io/os": "linux"}});
    let require = policy(json!({"nodes": {"placement": "require"}}));
    let extras = policy(json!({
        "jobs": {"nodeSelector": {"example.com/pigz": "true"}, "tolerations": ["spot:NoSchedule", "dedicated=gitlab-runner:NoExecute"]},
    }));
    let no_preference = json!({"affinity": {"nodeAffinity": {PREFERRED: null}}});
    let no_affinity = json!({"affinity": null});
    let other_effect = toleration("dedicated", "gitlab-runner", "NoSchedule");
    let zone = json!({"weight": 5, "preference": term("zone", "In", &["a"])});
    let ours = prefers("dedicated", "gitlab-runner")["affinity"]["nodeAffinity"][PREFERRED][0].take();
    vec![
        keeps("a job that already tolerates the taint", tolerating(ci_toleration())),
        keeps("a job that tolerates everything", tolerating(json!({"operator": "Exists"}))).then(linux),
        job_case("a toleration of another effect", job().with_spec(tolerating(other_effect.clone()))).then(json!({
            "tolerations": [other_effect, ci_toleration()],
        })),
        job_case("a job with no affinity field", job().with_spec(no_affinity.clone())),
        job_case(
            "a job's own preference stays first",
            job().with_spec(json!({
                "affinity": {"nodeAffinity": {PREFERRED: [zone]}},
            })),
        )
        .then(json!({"affinity": {"nodeAffinity": {PREFERRED: [zone, ours]}}})),
        job_case(
            "a job that selects the pool needs no preference",
            job().with_spec(json!({
                "nodeSelector": {"dedicated": "gitlab-runner"},
            })),
        )
        .then(no_affinity.clone()),
        job_case("a job that selects other nodes", job().with_spec(json!({"nodeSelector": {"dedicated": "db"}})))
            .then(no_affinity.clone())
            .warned("preferred affinity for dedicated=gitlab-runner was not added"),
        job_case("allow adds no affinity", job())
            .under(&policy(json!({"nodes": {"placement": "allow"}})))
            .then(no_affinity.clone()),
        job_case("require adds a selector", job()).under(&require).then(no_affinity.clone()).then(json!({
            "nodeSelector": {"dedicated": "gitlab-runner"},
        })),
        job_case(
            "require yields to the job's affinity",
            job().with_spec(requiring(&[term("dedicated", "DoesNotExist", &[])])),
        )
        .under(&require)
        .then(no_preference)
        .warned("node selector dedicated=gitlab-runner was not added"),
        job_case("require yields to a named node", job().with_spec(json!({"nodeName": "general-amd64"})))
            .under(&require)
            .then(no_affinity.clone())
            .warned("node selector dedicated=gitlab-runner was not added"),
        job_case("a pool with no node yet", job())
            .under(&policy(json!({
                "nodes": {"label": "pool=later", "taints": ["later:NoSchedule"], "placement": "require"},
            })))
            .then(no_affinity)
            .then(json!({"nodeSelector": {"pool": "later"}, "tolerations": [toleration("later", "", "NoSchedule")]})),
        job_case("more selectors and tolerations", job()).under(&extras).then(json!({
            "nodeSelector": {"example.com/pigz": "true"},
            "tolerations": [ci_toleration(), toleration("spot", "", "NoSchedule")],
        })),
        case("a job's extras reserve nothing", nginx().with_spec(tolerating(toleration("spot", "", "NoSchedule"))))
            .under(&extras),
    ]
}

fn metadata() -> Vec<Case> {
    let extras =
        json!({"labels": {"sidecar.istio.io/inject": "false"}, "annotations": {"karpenter.sh/do-not-disrupt": "true"}});
    let own =
        json!({"labels": {"sidecar.istio.io/inject": "true"}, "annotations": {"karpenter.sh/do-not-disrupt": "false"}});
    let full = json!({"metadata": {"annotations": {"a": "x".repeat((256 << 10) - bytes_of(&job()["metadata"]["annotations"]) - 10)}}});
    let cases = [
        job_case("labels and annotations", job()).then_metadata(extras.clone()),
        job_case("annotations where there are none", job().with(json!({"metadata": {"annotations": null}})))
            .then_metadata(extras.clone()),
        job_case("the job's own labels and annotations win", job().with(json!({"metadata": own})))
            .warned("label sidecar.istio.io/inject=false was not added")
            .warned("annotation karpenter.sh/do-not-disrupt was not added"),
        job_case("no room for another annotation", job().with(full))
            .then_metadata(json!({"labels": extras["labels"]}))
            .warned("256 KiB"),
        runner_case("a pause pod may be disrupted", pause_pod()).by(REPLICA_SETS).placed(),
    ];
    cases.map(|case| case.under(&policy(json!({"jobs": extras})))).into()
}

fn architecture() -> Vec<Case> {
    let by_tag = [
        ("x86_64-v17.9.1", "amd64"),
        ("ubuntu-x86_64-v16.10.0", "amd64"),
        ("x86_64-782c6ecb", "amd64"),
        ("x86_64-v17.9.1-servercore21H2", "amd64"),
        ("v19.2.0", "amd64"),
        ("ubuntu-v19.2.0", "amd64"),
        ("@sha256:0000000000000000000000000000000000000000000000000000000000000000", "amd64"),
        ("alpine3.21-arm64-latest", "arm64"),
        ("arm64-v17.9.1-pwsh@sha256:0000000000000000000000000000000000000000000000000000000000000000", "arm64"),
        ("ubuntu-ppc64le-v17.9.1", "ppc64le"),
        ("riscv64-v17.9.1", "riscv64"),
        ("s390x-v17.9.1", "s390x"),
    ];
    let mut cases = Vec::from(by_tag.map(|(tag, arch)| {
        let case = job_case(&format!("helper {tag}"), job_with_helper(tag)).then(json!({"nodeSelector": {ARCH: arch}}));
        if arch == "amd64" { case } else { case.warned("does not get the policy's architecture amd64") }
    }));
    let arm = json!({"nodeSelector": {ARCH: "arm64"}});
    let no_selector = json!({"nodeSelector": null});
    let mut registry_says_arm = job();
    registry_says_arm["spec"]["containers"][1]["image"] = json!("arm64-mirror.example.com:5000/arm64/helper");
    cases.extend([
        job_case("only the tag is telling", registry_says_arm),
        job_case("the job's own selector stays", job_with_helper("v19.2.0").with_spec(arm.clone()))
            .then(arm.clone())
            .warned("it selects another"),
        job_case("a selector against the helper", job().with_spec(arm.clone())).then(arm).warned("exec format error"),
        job_case("the job's own affinity stays", job().with_spec(requiring(&[term(ARCH, "In", &["amd64", "arm64"])])))
            .then(no_selector.clone()),
        job_case(
            "the beta label counts",
            job().with_spec(json!({"nodeSelector": {"beta.kubernetes.io/arch": "amd64"}})),
        )
        .then(json!({"nodeSelector": {ARCH: null}})),
        job_case("no architecture in the policy", job())
            .under(&policy(json!({"jobs": {"arch": null}})))
            .then(no_selector),
        job_case(
            "a job pinned to an arm64 node",
            job_with_helper("v19.2.0").with_spec(json!({"nodeSelector": {"kubernetes.io/hostname": "general-arm64"}})),
        )
        .then(json!({"nodeSelector": {ARCH: null}, "affinity": null}))
        .warned("node selector kubernetes.io/arch=amd64 was not added")
        .warned("preferred affinity"),
    ]);
    cases
}

fn service_account() -> Vec<Case> {
    let giving = |account: &str| policy(json!({"jobs": {"serviceAccount": account}}));
    let runs_as = |account: &str| json!({"serviceAccountName": account});
    let private = |name: &str, pod: Value| job_case(name, pod).under(&giving("private")).then(runs_as("private"));
    vec![
        job_case("default, spelled out", job().with_spec(runs_as("default"))),
        job_case("the policy's account already", job().with_spec(runs_as("ci-job"))),
        job_case("the job's own account stays", job().with_spec(runs_as("deployer")))
            .then(runs_as("deployer"))
            .warned("the pod names deployer"),
        job_case("a missing account", job())
            .under(&giving("absent"))
            .then(runs_as("default"))
            .warned("kubectl create serviceaccount absent -n gitlab-runner"),
        job_case("an account that limits secrets", job())
            .under(&giving("strict"))
            .then(runs_as("default"))
            .warned("enforce-mountable-secrets"),
        job_case("the manager's own account", job()).under(&giving("gitlab-runner")).then(runs_as("gitlab-runner")),
        private(
            "pull secrets are added and the token goes",
            job().with_spec(json!({"imagePullSecrets": [{"name": "job"}]})),
        )
        .then(json!({"imagePullSecrets": [{"name": "job"}, {"name": "registry"}], "lostToken": true})),
        private(
            "a job that asks for its token keeps it",
            job().with_spec(json!({"automountServiceAccountToken": true})),
        )
        .then(json!({"imagePullSecrets": [{"name": "registry"}]})),
    ]
}

fn projects() -> Vec<Case> {
    let projects = policy(json!({"jobs": {"projects": [{"id": 42, "serviceAccount": "deployer"}]}}));
    let deployer = json!({"serviceAccountName": "deployer"});
    let of_42 = || job().named("runner-2yuzdyea--project-42-concurrent-0-niolypqc");
    let claims_42 = json!({"metadata": {
        "labels": {"pod": "runner-x-project-42-concurrent-0", "project.runner.gitlab.com/id": "42"},
        "annotations": {"project.runner.gitlab.com/id": "42"},
    }});
    let reserved = ["spec.serviceAccountName is deployer, which pool \"ci\" reserves for project 42"];
    let cases = vec![
        job_case("a project's own account", of_42()).then(deployer.clone()),
        job_case("a project names its own account", of_42().with_spec(deployer.clone())).then(deployer.clone()),
        job_case("another project gets the common account", job().with(claims_42.clone())),
        job_case("a token that spells a project", job().named("runner-project-42-project-7-concurrent-0-niolypqc")),
        job_case("another project names the account", job().with(claims_42).with_spec(deployer.clone()))
            .rejected(&reserved),
        job_case("a longer id", job().named("runner-a-project-421-concurrent-0-x").with_spec(deployer.clone()))
            .rejected(&reserved),
        case("a namesake of the account elsewhere", nginx().with_spec(deployer)),
    ];
    cases.into_iter().map(|case| case.under(&projects)).collect()
}

fn modes() -> Vec<Case> {
    let (audit, warn) = (policy(json!({})).with(json!({"mode": "audit"})), policy(json!({"mode": "warn"})));
    let mut cases = vec![
        runner_case("audit leaves a job", job())
            .under(&audit)
            .warned("audit mode, and would inject label runner-gate/pool=ci, toleration dedicated"),
        job_case("warn injects a job", job()).under(&warn),
        case("a pool's mode beats the policy's", intruder())
            .under(&policy(json!({"mode": "enforce"})).with(json!({"mode": "audit"})))
            .rejected(&["pool \"ci\""]),
    ];
    for (mode, policy) in [("audit", &audit), ("warn", &warn)] {
        cases.push(
            case(&format!("{mode} admits an intruder"), intruder())
                .under(policy)
                .warned("would reject this: the nodes of pool \"ci\""),
        );
        cases.push(
            case(&format!("{mode} does not steer"), tolerate_all())
                .under(policy)
                .warned("would steer")
                .warned("was not steered"),
        );
    }
    cases
}

fn bytes_of(annotations: &Value) -> usize {
    annotations.as_object().unwrap().iter().map(|(key, value)| key.len() + value.as_str().unwrap().len()).sum()
}
