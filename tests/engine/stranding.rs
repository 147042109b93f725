//! If a job had a node, it still has one after injection.

use serde_json::{Value, json};

use crate::cases::generated::Generator;
use crate::cases::offline::{create, engine, engine_on};
use crate::cases::untidy::{can_start, fits};
use crate::cases::{example, policy, with_label};
use crate::support::fixtures::*;

#[test]
fn a_job_with_a_placement_of_its_own_keeps_a_node_and_one_that_can_run_it() {
    let mut generator = Generator::seeded(21);
    let (mut had_one, mut narrowed) = (0, 0);
    for _ in 0..60 {
        let nodes = generator.untidy_nodes();
        let pool = json!({
            "nodes": {"placement": generator.pick(&["allow", "prefer", "manual"])},
            "jobs": {"arch": generator.pick(&["amd64", "arm64"])},
        });
        let engine = engine_on(&policy(pool), &nodes).unwrap();
        for _ in 0..25 {
            let before = generator.placed_job();
            let after = create(&engine, &RUNNER.into(), "gitlab-runner", &before).result.unwrap();
            let count = |pod: &Value, must_start: bool| {
                nodes.iter().filter(|node| fits(pod, node) && (!must_start || can_start(pod, node))).count()
            };
            for must_start in [false, true] {
                assert!(
                    count(&before, must_start) == 0 || count(&after, must_start) > 0,
                    "{before}\nbecame {after}\non {}",
                    json!(nodes)
                );
            }
            had_one += usize::from(count(&before, true) > 0);
            narrowed += usize::from(count(&after, false) < count(&before, false));
        }
    }
    assert!(had_one > 400 && narrowed > 200, "{had_one} had a node, and {narrowed} lost some");
}

#[test]
fn a_toleration_is_left_out_unless_the_namespaces_list_covers_it() {
    let ours = ci_toleration();
    for (list, is_allowed) in [
        (json!([]), true),
        (json!([ours]), true),
        (json!([{"key": "dedicated", "value": "gitlab-runner"}]), true),
        (json!([{"key": "dedicated", "operator": "Exists"}]), true),
        (json!([{"operator": "Exists", "effect": "NoExecute"}]), true),
        (json!([{"operator": "Exists", "effect": "NoSchedule"}]), false),
        (json!([ours.clone().with(json!({"value": "db"}))]), false),
        (json!([ours.clone().with(json!({"tolerationSeconds": 60}))]), false),
    ] {
        let annotations = json!({"scheduler.alpha.kubernetes.io/tolerationsWhitelist": list.to_string()});
        let namespaces = json!([{"metadata": {"name": "gitlab-runner", "annotations": annotations}}]).to_string();
        let engine = engine(&policy(json!({"nodes": {"placement": "require"}}))).with_namespaces(&namespaces).unwrap();
        let seen = create(&engine, &RUNNER.into(), "gitlab-runner", &job());
        let spec = &seen.result.as_ref().unwrap()["spec"];
        let got =
            [spec["tolerations"].is_array(), spec["nodeSelector"]["dedicated"].is_string(), seen.warnings.is_empty()];
        assert_eq!(got, [is_allowed; 3], "{list}: {seen:?}");
    }
}

#[test]
fn the_shipped_exceptions_admit_each_projects_helper_and_the_suggested_entry_does_too() {
    let shipped = example("node-helpers");
    let bound = || tolerate_all().with_spec(json!({"nodeName": "ci-1"}));
    let pinned = || tolerate_all().with_spec(requiring(&[term("kubernetes.io/hostname", "In", &["ci-1"])]));
    let of_longhorn = |pod: Value| pod.with_spec(json!({"serviceAccountName": "longhorn-service-account"}));
    let own =
        |namespace: &'static str, account: &str| (namespace, format!("system:serviceaccount:{namespace}:{account}"));
    for ((namespace, user), pod) in [
        (own("local-path-storage", "local-path-provisioner-service-account"), bound()),
        (own("local-path-storage", "local-path-storage-local-path-provisioner"), bound()),
        (own("longhorn-system", "longhorn-service-account"), of_longhorn(bound())),
        (("longhorn-system", JOBS.into()), of_longhorn(pinned())),
        (own("openebs", "openebs-localpv-provisioner"), pinned().with_spec(json!({"tolerations": [ci_toleration()]}))),
        (own("velero", "velero"), bound()),
        (own("velero", "velero-server"), bound()),
        (own("gpu-operator", "nvidia-operator-validator"), with_label(bound(), "app", "nvidia-cuda-validator")),
        (
            ("system-upgrade", JOBS.into()),
            with_label(pinned(), "upgrade.cattle.io/controller", "system-upgrade-controller"),
        ),
        (("node-debug", "o'neil \"admin\"".into()), bound()),
    ] {
        let attempt = |exceptions: &Value| {
            create(
                &engine(&shipped.clone().with(json!({"exceptions": exceptions}))),
                &user.as_str().into(),
                namespace,
                &pod,
            )
            .result
        };
        let rejection = attempt(&Value::Null).unwrap_err();
        let suggested = rejection.strip_suffix('`').unwrap().rsplit('`').next().unwrap();
        for exceptions in [&shipped["exceptions"], &serde_saphyr::from_str(suggested).unwrap()] {
            assert_eq!(attempt(exceptions).unwrap()["spec"]["affinity"], pod["spec"]["affinity"], "{namespace}");
        }
    }
}

#[test]
fn the_shipped_exceptions_admit_longhorns_pods_that_only_tolerate_the_pool() {
    let engine = engine(&example("node-helpers"));
    let attempt = |user: &str, account: &str| {
        let pod = intruder().with_spec(json!({"serviceAccountName": account}));
        create(&engine, &user.into(), "longhorn-system", &pod).result.is_ok()
    };
    assert!(attempt("system:serviceaccount:longhorn-system:longhorn-service-account", "longhorn-service-account"));
    assert!(attempt(REPLICA_SETS, "longhorn-service-account") && attempt(REPLICA_SETS, "longhorn-support-bundle"));
    assert!(!attempt(DEVELOPER, "default"));
}

#[test]
fn one_suggested_entry_admits_a_pod_to_nodes_that_several_pools_share() {
    let helper = tolerate_all().with_spec(json!({"nodeName": "ci-1"}));
    for sharing in [2, 20] {
        let mut policy = policy(json!({}));
        let pool = policy["pools"][0].clone();
        policy["pools"] = (0..sharing).map(|index| pool.clone().with(json!({"name": format!("p{index}")}))).collect();
        let attempt = |policy: &Value| create(&engine(policy), &DEVELOPER.into(), "apps", &helper).result;
        let rejection = attempt(&policy).unwrap_err();
        policy["exceptions"] = serde_saphyr::from_str(rejection.split('`').nth(1).unwrap()).unwrap();
        assert_eq!(attempt(&policy).err(), None);
    }
}

#[test]
fn the_entry_that_one_job_is_offered_admits_the_next_in_its_own_namespace() {
    let (mut policy, job) = (policy(json!({})), job().with_spec(json!({"tolerations": [ci_toleration()]})));
    let rejection = create(&engine(&policy), &RUNNER.into(), "ci-job-1", &job).result.unwrap_err();
    policy["pools"][0]["runners"] = serde_saphyr::from_str(rejection.split('`').nth(1).unwrap()).unwrap();
    assert!(is_injected(&create(&engine(&policy), &RUNNER.into(), "ci-job-2", &job).result.unwrap()));
}
