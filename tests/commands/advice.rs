//! `explain` chooses its advice by the facts of a log: whose image it is, which resource, which stage.

use crate::explain::{cause_of, explain};
use crate::support::fixtures::{failed_script, saved_log};

const FAILED: &str = "ERROR: Job failed (system failure): ";
const SCRIPT: &str = "Executing \"step_script\" stage of the job script";
const DEVELOPER: &str = ".gitlab-ci.yml";

#[track_caller]
fn check(log: &str, cause: &str, says: &[&str], never: &[&str]) {
    assert_eq!(cause_of(log), cause, "{log}");
    let said = explain(log, &[]).expect(1, says).stdout;
    assert!(!never.iter().any(|words| said.contains(words)), "{said}");
}

fn preparing(lines: &[&str], error: &str) -> String {
    saved_log(&[lines, &[&format!("{FAILED}prepare environment: {error}")]].concat())
}

fn timing_out(lines: &[&str]) -> String {
    preparing(lines, "waiting for pod running: timed out waiting for pod to start")
}

fn event(text: &str) -> String {
    format!("WARNING: Event retrieved from the cluster: {text}")
}

#[test]
fn a_failed_pull_goes_to_whoever_chose_the_image() {
    let pulling = |container: &str, answer: &str| {
        preparing(
            &[],
            &format!("pulling image \"example.com/a:1\" for container {container}: image pull failed: {answer}"),
        )
    };
    let (platform, route) = ("no match for platform in manifest", "dial tcp: lookup example.com: no such host");
    check(&pulling("init-permissions", platform), "cannot_pull/platform", &["helper_image", "jobs.arch"], &[DEVELOPER]);
    check(&pulling("helper", route), "cannot_pull/network", &["runner's helper image example.com/a:1"], &[DEVELOPER]);
    check(&pulling("build", platform), "cannot_pull/platform", &["the job's image", "`image:`"], &["helper"]);
    check(&pulling("svc-0", "manifest unknown"), "cannot_pull/name", &["`services:`"], &["`image:`"]);
    let by_name = event("Failed to pull image \"example.com/gitlab-runner-helper:x86_64-v1\": 403 Forbidden");
    check(&timing_out(&[&by_name]), "cannot_pull/credentials", &["helper image"], &[DEVELOPER]);
}

#[test]
fn advice_follows_the_resource_and_the_container() {
    let quota = |resource: &str| {
        preparing(&[], &format!("is forbidden: exceeded quota: q, requested: {resource}=1, used: {resource}=2"))
    };
    check(&quota("secrets"), "quota", &["no more secrets", "leftover"], &[DEVELOPER, "KUBERNETES_"]);
    check(&quota("requests.memory"), "quota", &["KUBERNETES_MEMORY_REQUEST"], &["CPU"]);
    let killed = |container: &str| {
        saved_log(&[SCRIPT, &format!("{FAILED}Error in container {container}: exit code: 137, reason: 'OOMKilled'")])
    };
    let allowed = "service_memory_limit_overwrite_max_allowed";
    check(&killed("svc-0"), "out_of_memory", &["KUBERNETES_SERVICE_MEMORY_LIMIT", allowed], &[]);
    check(&killed("helper"), "out_of_memory", &["`helper_memory_limit`"], &[DEVELOPER]);
    let cloning = saved_log(&["Getting source from Git repository", "ERROR: Job failed: exit code 137"]);
    check(&cloning, "out_of_memory/killed?", &["`helper_memory_limit`"], &["KUBERNETES_MEMORY_LIMIT"]);
}

#[test]
fn what_the_cluster_says_of_a_pod_is_read() {
    let scheduler = |reasons: &str| timing_out(&[&format!("\tUnschedulable: \"0/2 nodes are available: {reasons}.\"")]);
    let control_plane = "1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }";
    let selector = "1 node(s) didn't match Pod's node affinity/selector";
    check(&scheduler(control_plane), "unschedulable/no_workers", &["no worker node"], &["tolerations"]);
    check(&scheduler("2 node(s) had untolerated taint(s)"), "unschedulable/taint?", &["a worker is missing"], &[]);
    check(&scheduler(&format!("{control_plane}, {selector}")), "unschedulable/selector", &[], &["Or: "]);
    let either = scheduler(&format!("1 node(s) had untolerated taint(s), {selector}"));
    check(&either, "unschedulable/selector?", &["Or: The job does not tolerate"], &[]);
    check(&scheduler("2 node(s) were unschedulable"), "unschedulable/cordoned", &["uncordon"], &[DEVELOPER]);

    let refused = event("Pod was rejected: Node didn't have enough resource: cpu, requested: 2, used: 3, capacity: 4");
    check(&preparing(&[&refused], "pod status is failed"), "kubelet_refused", &["lack of cpu"], &["entrypoint"]);
    let too_long = event("Error: failed to start container \"helper\": exec /init: argument list too long");
    check(&preparing(&[&too_long], "pod status is failed"), "variables_too_large", &[], &["entrypoint"]);

    let printed = [
        "Warning   FailedScheduling   0/3 nodes are available: 3 Insufficient cpu.",
        "Normal   Scheduled   Successfully assigned ci/runner-a to n1",
        "Normal   Pulling   Pulling image \"example.com/small:1\"",
        "Normal   Pulled   Successfully pulled image \"example.com/small:1\" in 1s",
        "Normal   Pulling   Pulling image \"example.com/big:1\"",
    ];
    check(&timing_out(&printed), "slow_start", &["still pulling example.com/big:1", "poll_timeout"], &["Insufficient"]);
    check(&timing_out(&printed[..4]), "slow_start?", &[], &["still pulling"]);
}

#[test]
fn where_several_causes_fit_it_says_how_to_tell_them_apart() {
    let in_script = |error: &str| saved_log(&[SCRIPT, "|$ make", "|ok 1", error]);
    for (log, cause, says) in [
        (timing_out(&[]), "unschedulable/untold?", "FF_PRINT_POD_EVENTS"),
        (in_script(&format!("{FAILED}pod \"a\" status is \"Failed\"")), "pod_ended?", "evicted for its disk"),
        (in_script("ERROR: Job failed: exit code 137"), "out_of_memory/killed?", "memory_limit_overwrite_max_allowed"),
    ] {
        check(&log, cause, &[says], &["entrypoint"]);
        let causes = explain(&log, &["-o=json"]).json()["causes"].take();
        let causes = causes.as_array().unwrap();
        assert!(causes.len() == 3 && causes.iter().all(|each| each["tell"].is_string()), "{causes:?}");
    }
}

#[test]
fn the_stage_and_the_namespaces_decide_what_a_managers_error_means() {
    let slow = "setting up build pod: Timeout: request did not complete within requested timeout";
    check(&preparing(&[], slow), "webhook_slow/unnamed?", &["slow admission webhook"], &[]);
    check(&preparing(&[], "context deadline exceeded"), "api_unreachable?", &["admission webhook"], &[]);
    let no_command = format!("{FAILED}unable to upgrade connection: container not found (\"build\")");
    check(&saved_log(&[SCRIPT, &no_command]), "container_died?", &["lack a shell"], &["memory"]);
    check(&saved_log(&[SCRIPT, "|$ make", &no_command]), "container_died?", &["memory"], &["lack a shell"]);
    let late = saved_log(&[SCRIPT, "|$ make", &format!("{FAILED}Unauthorized")]);
    check(&late, "manager_credentials?", &["in mid-job", "upgrade"], &[]);
    let refused =
        r#"User "system:serviceaccount:ci:m" cannot create resource "secrets" in API group "" in the namespace "jobs""#;
    check(&preparing(&[], refused), "manager_forbidden", &["Give ci/m its rights in jobs"], &["rbac.rules"]);
    let git = "|fatal: unable to access 'https://a.example.com/': Failed to connect to a.example.com port 443";
    let cloning = saved_log(&["Getting source from Git repository", git, "ERROR: Job failed: exit code 128"]);
    check(&cloning, "clone/network", &["`clone_url`"], &[DEVELOPER]);
}

#[test]
fn a_script_is_blamed_for_sure_only_when_nothing_points_elsewhere() {
    let own = failed_script("make", "compiling\nmain.c:3: error: expected ';'\nmake: *** [all] Error 1");
    check(&own, "script_failed", &["    4 | $ make", "   10 | main.c:3: error: expected ';'"], &["compiling"]);
    for (output, cause) in [
        ("Error during unshare(CLONE_NEWUSER): Operation not permitted", "user_namespaces?"),
        ("Error response from daemon: Get \"https://r/v2/\": x509: unknown authority", "docker_daemon/registry_ca?"),
        ("mkdir: can't create directory '/cache': Permission denied", "script_failed?"),
        ("curl: (6) Could not resolve host: example.com", "script_failed/network?"),
        ("curl: (35) SSL_connect: SSL_ERROR_SYSCALL in connection to a:443", "script_failed/network?"),
        ("/bin/sh: eval: line 9: -: not found", "script_failed"),
        ("Error response from daemon: unauthorized: incorrect username or password", "script_failed/registry?"),
        ("compile: signal: killed", "script_failed/memory?"),
        ("/bin/sh: eval: line 9: jq: not found", "script_failed/not_found"),
    ] {
        check(&failed_script("make", output), cause, &[output], &[]);
    }
}

#[test]
fn another_executor_gets_no_advice_about_clusters() {
    for start in ["Preparing the \"docker\" executor", "Using Shell (bash) executor..."] {
        let log = format!("{start}\n{FAILED}Cannot connect to the Docker daemon at unix:///var/run/docker.sock\n");
        let said = explain(log, &[]).expect(2, &[]).stdout;
        assert!(said.contains("did not run on Kubernetes") && !said.contains("cluster"), "{said}");
    }
}

#[test]
fn another_executor_shows_in_its_error_too() {
    let log =
        format!("{FAILED}prepare environment: failed to start process: exec: \"pwsh\": executable file not found");
    assert!(explain(log, &[]).expect(2, &[]).stdout.contains("with the shell executor"));
}

#[test]
fn a_denial_is_named_and_no_right_is_offered() {
    for (command, resource, namespace) in [("./a install", "deployments", "shop"), ("kubectl get", "secrets", "team-a")]
    {
        let denial = format!(
            r#"User "system:serviceaccount:ci:job" cannot list resource "{resource}" in API group "" in the namespace "{namespace}""#
        );
        let named = format!("ci/job may not list {resource} in {namespace}");
        check(&failed_script(command, &denial), "job_forbidden", &[&named, "docs/day-two.md"], &["kind:", "edit"]);
    }
}
