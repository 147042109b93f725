//! Reviews that are odd, huge or hostile.

use runner_gate::harness::Route;
use serde_json::{Value, json};

use crate::cases::offline::{as_it_arrives, ask, binding, create, engine, engine_on};
use crate::cases::{BREAK_GLASS, policy};
use crate::support::fixtures::*;

fn shipped() -> runner_gate::harness::Engine {
    engine(&policy(json!({})))
}

fn by_developer(object: &Value) -> Value {
    review(&DEVELOPER.into(), "apps", object, None)
}

#[test]
fn nesting_in_an_unread_field_is_no_way_past() {
    let deep = format!("{}{}", r#"{"f:a":"#.repeat(100_000) + "{}", "}".repeat(100_000));
    let body = by_developer(&intruder().with(json!({"metadata": {"managedFields": "DEEP"}})))
        .to_string()
        .replace("\"DEEP\"", &deep);
    let answer = String::from_utf8(shipped().review(Route::Validate, body.as_bytes(), None).unwrap()).unwrap();
    assert!(answer.contains(r#""allowed":false"#) && answer.contains("names its taint"), "{answer}");
}

#[test]
fn more_entries_than_can_be_read_is_no_way_past() {
    let padded = |count: usize| {
        let tolerations: Vec<Value> =
            std::iter::repeat_n(json!({"key": "a"}), count).chain([ci_toleration()]).collect();
        nginx().with_spec(json!({"tolerations": tolerations}))
    };
    let rejection = |user: &str, pod: &Value| create(&shipped(), &user.into(), "apps", pod).result.err();
    assert!(rejection(DEVELOPER, &padded(90_000)).unwrap().contains("spec.tolerations[90000] names its taint"));
    assert!(rejection(DEVELOPER, &padded(100_000)).unwrap().contains("too large to check against pool \"ci\""));
    assert_eq!(rejection(BREAK_GLASS, &padded(100_000)), None);
}

#[test]
fn an_unknown_shape_admits_with_a_warning() {
    let response = ask(
        &shipped(),
        Route::Validate,
        &by_developer(&intruder().with_spec(json!({"nodeSelector": [JOB_SECRET]}))),
        None,
    );
    assert_eq!(
        (&response["allowed"], &response["auditAnnotations"]["failed-open"]),
        (&json!(true), &json!("unreadable"))
    );
    assert!(
        response["warnings"][0].as_str().unwrap().contains("admitted without a check")
            && !response.to_string().contains(JOB_SECRET)
    );
}

#[test]
fn a_binding_whose_pod_cannot_be_fetched_is_admitted_with_a_warning() {
    let response = ask(&shipped(), Route::Validate, &by_developer(&binding(&nginx(), "ci-1")), None);
    assert_eq!((&response["allowed"], &response["auditAnnotations"]["failed-open"]), (&json!(true), &json!("lookup")));
}

#[test]
fn garbage_is_refused_without_being_quoted() {
    let secret = json!({"request": JOB_SECRET}).to_string();
    let long_uid = json!({"request": {"uid": "a".repeat(257)}}).to_string();
    let without_uid = ["[]", "null", "{}", r#"{"request":{}}"#, r#"{"request":{"uid":7}}"#, &secret, &long_uid];
    let causes = [
        ("the JSON ends early", &["", "{", r#"{"request":{"uid":"1","env":["]"#][..]),
        ("it is not JSON", &["\u{0}", JOB_SECRET]),
        ("it needs a request.uid of at most 256 bytes", &without_uid),
    ];
    for (cause, bodies) in causes {
        for garbage in bodies {
            let error = shipped().review(Route::Mutate, garbage.as_bytes(), None).unwrap_err().to_string();
            assert_eq!(error, format!("not an AdmissionReview: {cause}"), "{garbage:?}");
        }
    }
}

#[test]
fn escaped_json_is_read_like_plain_json() {
    let body = by_developer(&intruder())
        .to_string()
        .replace("dedicated", "\\u0064edicated")
        .replace("tolerations", "toler\\u0061tions");
    let answer = String::from_utf8(shipped().review(Route::Validate, body.as_bytes(), None).unwrap()).unwrap();
    assert!(answer.contains("names its taint"), "{answer}");
}

#[test]
fn a_pods_text_stays_one_bounded_line_in_a_warning() {
    let pod =
        job().with_spec(json!({"serviceAccountName": format!("a\r\nWarning: forged\u{1b}[31m{}", "x".repeat(9000))}));
    let warnings = create(&shipped(), &RUNNER.into(), "gitlab-runner", &pod).warnings;
    assert!(warnings[0].contains(r"a\r\nWarning: forged\u{1b}[31m") && warnings[0].len() < 400, "{warnings:?}");
}

#[test]
fn a_token_that_the_job_mounts_itself_is_kept() {
    let engine = engine(&policy(json!({"jobs": {"serviceAccount": "private"}})));
    let mut pod = as_it_arrives(&job());
    pod["spec"]["containers"][0]["volumeMounts"][3]["mountPath"] = json!("/token");
    let seen = crate::cases::offline::admit(&engine, review(&RUNNER.into(), "gitlab-runner", &pod, None), None)
        .result
        .unwrap();
    assert_eq!(
        (&seen["spec"]["serviceAccountName"], &seen["spec"]["volumes"]),
        (&json!("private"), &pod["spec"]["volumes"])
    );
}

#[test]
fn a_numeric_toleration_is_judged_as_the_scheduler_would() {
    let engine = engine(&policy(json!({"nodes": {"taints": ["tier=500:NoSchedule"]}})));
    let is_steered = |operator: &str| {
        let pod = nginx().with_spec(json!({"tolerations": [{"key": "tier", "operator": operator, "value": "100"}]}));
        create(&engine, &DEVELOPER.into(), "apps", &pod).result.unwrap()["spec"]["affinity"].is_object()
    };
    assert_eq!((is_steered("Gt"), is_steered("Lt")), (true, false));
}

#[test]
fn a_pod_that_costs_too_much_to_judge_is_never_let_in() {
    let lacking_label =
        (0..200).map(|index| node(&format!("n{index}"), "amd64", &[], &["dedicated=gitlab-runner:NoExecute"]));
    let engine = engine_on(&policy(json!({})), &lacking_label.collect::<Vec<_>>()).unwrap();
    let ruling_out = |requirements: usize| {
        let mut expressions = vec![requirement("a", "DoesNotExist", &[]); requirements];
        expressions.push(requirement("dedicated", "In", &["db"]));
        let pod = intruder().with_spec(requiring(&[json!({"matchExpressions": expressions})]));
        create(&engine, &DEVELOPER.into(), "apps", &pod).result.err()
    };
    assert_eq!(ruling_out(992), None);
    assert!(ruling_out(5000).unwrap().contains("names its taint"));

    let padded = nginx().with_spec(json!({"tolerations": vec![json!({"key": "a"}); 5000]}));
    let among_many = create(&engine_on(&large_policy(200, 1, 1), &[]).unwrap(), &DEVELOPER.into(), "apps", &padded);
    assert!(among_many.result.unwrap_err().contains("too large to check"));
}

#[test]
fn a_forged_native_record_hides_neither_a_toleration_nor_a_label() {
    let runner = |labels: Value| json!([{"namespace": "gitlab-runner", "serviceAccount": "*", "podLabels": labels}]);
    let pools = json!([
        {"name": "public", "runners": runner(json!({"pod": "*"}))},
        {"name": "rest", "runners": runner(Value::Null), "jobs": {"serviceAccount": "deployer"}},
        {"name": "gpu", "runners": [{"namespace": "gpu-runner", "serviceAccount": "*"}], "nodes": {"taints": ["accel=gpu:NoSchedule"], "label": "accel=gpu"}},
    ]);
    let engine = engine(&json!({"version": 1, "pools": pools}));
    let admit = |native_record: Value| {
        let pod = job().with(json!({"metadata": {"annotations": {"runner-gate/injected-natively": native_record}}}));
        let pod = pod.with_spec(json!({"tolerations": [{"key": "accel", "operator": "Exists"}]}));
        create(&engine, &RUNNER.into(), "gitlab-runner", &pod).result.unwrap()
    };
    let honest = admit(Value::Null);
    assert!(honest["spec"]["affinity"]["nodeAffinity"][REQUIRED].is_object());
    assert_eq!(admit(json!("toleration:accel=: label:pod pool:pod preferred: required: nonsense")), honest);
}
