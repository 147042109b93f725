//! Runners that share an account or have none, and the accounts that their jobs may name.

use super::*;

pub fn cases() -> Vec<Case> {
    [shared_account, labelled_runners, users, allowed_accounts, other_namespaces]
        .iter()
        .flat_map(|cases| cases())
        .collect()
}

fn naming(account: &str, pod: Value) -> Value {
    pod.with_spec(json!({"serviceAccountName": account}))
}

fn shared_account() -> Vec<Case> {
    let shared = example("shared-account");
    let mut manual_first = shared.clone();
    manual_first["pools"].as_array_mut().unwrap().reverse();
    let only_manual = policy(json!({"nodes": {"placement": "manual"}}));
    let signing =
        json!({"nodeSelector": {"role": "signing"}, "tolerations": [toleration("role", "signing", "NoSchedule")]});
    let public = |name: &str| {
        runner_case(name, job())
            .labelled("ci")
            .then(json!({"tolerations": [ci_toleration()]}))
            .then(prefers("dedicated", "gitlab-runner"))
    };
    vec![
        public("a public job gets nothing of the manual pool").under(&shared),
        public("nor where the manual pool comes first").under(&manual_first),
        runner_case("a job that asks for the manual pool", job().with_spec(signing.clone()))
            .under(&shared)
            .labelled("signing"),
        case("the manual pool is still reserved", nginx().with_spec(signing))
            .under(&shared)
            .rejected(&["pool \"signing\""]),
        job_case("a job that fits only a manual pool", job())
            .under(&only_manual)
            .then(json!({"tolerations": null, "affinity": null})),
    ]
}

fn labelled_runners() -> Vec<Case> {
    let runner =
        json!({"namespace": "gitlab-runner", "serviceAccount": "gitlab-runner", "podLabels": {"tier": "public-*"}});
    let labelled =
        policy(json!({"runners": [runner], "jobs": {"projects": [{"id": 99, "serviceAccount": "deployer"}]}}));
    let public = |pod: Value| with_label(pod, "tier", "public-eu");
    let of_99 = || job().named("runner-a-project-99-concurrent-0-x");
    let cases = [
        job_case("a wildcard in a label", public(job())),
        runner_case("a label that the wildcard misses", with_label(job(), "tier", "private")),
        job_case("a labelled runner's helper counts", public(job_with_helper("arm64-v17.9.1")))
            .then(json!({"nodeSelector": {"kubernetes.io/arch": "arm64"}}))
            .warned("its helper image is built for arm64"),
        job_case("a labelled runner's project counts", public(of_99())).then(json!({"serviceAccountName": "deployer"})),
        runner_case("a labelled runner's pause pod", public(pause_pod())).by(REPLICA_SETS).placed(),
        runner_case("a job that matches no entry names a reserved account", naming("deployer", job()))
            .rejected(&["reserves for project 99"]),
    ];
    cases.map(|case| case.under(&labelled)).into()
}

fn users() -> Vec<Case> {
    let outside = policy(json!({"runners": [{"user": "oidc:runner-*", "jobNamespaces": ["gitlab-runner"]}]}));
    let cases = [
        job_case("a manager that is a user", job()).by("oidc:runner-eu:1"),
        case("that user outside its job namespaces", job()).by("oidc:runner-eu:1"),
        runner_case("another user", job()).by("oidc:alice"),
    ];
    cases.map(|case| case.under(&outside)).into()
}

fn allowed_accounts() -> Vec<Case> {
    let allowing = |accounts: Value| {
        policy(json!({"jobs": {"allowedAccounts": accounts, "projects": [{"id": 158, "serviceAccount": "strict"}]}}))
    };
    let keeps =
        |name: &str, account: &str| job_case(name, naming(account, job())).then(json!({"serviceAccountName": account}));
    let refused =
        ["spec.serviceAccountName is gitlab-runner, which pool \"ci\" does not allow its jobs", "jobs.allowedAccounts"];
    let (recipe, of_entry) =
        (example("protected-account"), |name: &str| with_label(job(), "manager.runner.gitlab.com/name", name));
    let no_list = policy(json!({"jobs": {"allowedAccounts": []}}));
    vec![
        keeps("any account, while no list is set", "gitlab-runner").warned("the pod names gitlab-runner"),
        keeps("the manager's account", "gitlab-runner").under(&allowing(json!(["deploy*"]))).rejected(&refused),
        keeps("an allowed account", "deployer").under(&allowing(json!(["deploy*"]))).warned("the pod names deployer"),
        keeps("the account that the policy gives", "ci-job").under(&no_list),
        job_case("default is always allowed", naming("default", job())).under(&no_list),
        runner_case("a job that fits no entry names the manager's account", naming("gitlab-runner", job()))
            .under(&policy(json!({
                "runners": [{"namespace": "gitlab-runner", "serviceAccount": "*", "podLabels": {"tier": "public"}}],
                "jobs": {"allowedAccounts": []},
            })))
            .rejected(&refused),
        runner_case("the manager is no job", manager_pod()).by(REPLICA_SETS).under(&no_list),
        runner_case("the protected runner's job", of_entry("deploy"))
            .under(&recipe)
            .labelled("deploy")
            .then(json!({"serviceAccountName": "deployer"})),
        runner_case("another runner's job", of_entry("shared"))
            .under(&recipe)
            .labelled("ci")
            .then(json!({"serviceAccountName": "ci-job"})),
        runner_case("another runner's job names the protected account", naming("deployer", of_entry("shared")))
            .under(&recipe)
            .rejected(&["does not allow its jobs"]),
    ]
}

fn other_namespaces() -> Vec<Case> {
    let limits =
        policy(json!({"jobs": {"allowedAccounts": [], "projects": [{"id": 158, "serviceAccount": "deployer"}]}}));
    let only_projects = policy(json!({"jobs": {"projects": [{"id": 158, "serviceAccount": "deployer"}]}}));
    let elsewhere = |name: &str, pod: Value| case(name, pod).by(RUNNER).under(&limits);
    let of_200 = || job().named("runner-a-project-200-concurrent-0-x");
    vec![
        elsewhere("a job in another namespace that names no account", job()),
        elsewhere("it may name its project's there", naming("deployer", job())),
        elsewhere("and no other", naming("gitlab-runner", job())).rejected(&["does not allow its jobs"]),
        elsewhere("nor another project's", naming("deployer", of_200()))
            .under(&only_projects)
            .rejected(&["reserves for project 158"]),
        elsewhere("an exempt namespace has no limits", naming("gitlab-runner", job())).within("kube-system"),
        elsewhere("a runner's other pods have none", naming("gitlab-runner", nginx())),
        elsewhere("nor has another runner's job", naming("gitlab-runner", job()))
            .by("system:serviceaccount:apps:runner"),
    ]
}
