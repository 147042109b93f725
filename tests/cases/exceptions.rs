//! A narrow way in for a node's helpers.

use super::*;

const PROVISIONER: &str = "system:serviceaccount:monitoring:provisioner";

pub fn cases() -> Vec<Case> {
    let helper = || {
        with_label(tolerate_all(), "role", "make-volume")
            .with_spec(json!({"nodeName": "ci-1", "serviceAccountName": "deployer"}))
    };
    let entry = json!({
        "namespace": "monitor*", "requester": PROVISIONER, "serviceAccount": "deployer",
        "podLabels": {"role": "make-*"}, "reason": "Volumes",
    });
    let excepting = |change: Value| {
        let mut policy = policy(json!({"jobs": {"projects": [{"id": 1, "serviceAccount": "deployer"}]}}))
            .with(json!({"exceptions": [entry.clone().with(change)]}));
        policy["pools"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "other", "runners": [{"namespace": "a", "serviceAccount": "a"}]}));
        policy
    };
    let attempt = |name: &str, pod: Value, change: Value| {
        case(name, pod).by(PROVISIONER).within("monitoring").under(&excepting(change))
    };
    let refused = ["spec.nodeName is its node ci-1"];
    let whole_namespace =
        |namespace: &str| json!({"namespace": namespace, "requester": null, "serviceAccount": null, "podLabels": null});
    vec![
        case("a bound pod is told its entry", helper()).by(PROVISIONER).within("monitoring").rejected(&[
            r#"under exceptions in the runner-gate policy: `- {namespace: "monitoring", requester: "system:serviceaccount:monitoring:provisioner", serviceAccount: "deployer", pools: ["ci"], reason: "#,
        ]),
        attempt("all of an exception matches", helper(), json!({})),
        attempt("an exception is not steered", helper().with_spec(json!({"nodeName": null})), json!({})),
        attempt("an exception in another namespace", helper(), json!({})).within("apps").rejected(&refused),
        attempt("an exception for another requester", helper(), json!({})).by(DEVELOPER).rejected(&refused),
        attempt("an exception for another account", helper().with_spec(json!({"serviceAccountName": "default"})), json!({})).rejected(&refused),
        attempt("an exception for other labels", with_label(helper(), "role", "other"), json!({})).rejected(&refused),
        attempt("an exception for this pool", helper(), json!({"pools": ["ci"], "expires": "2999-01-01"})),
        attempt("an exception for another pool", helper(), json!({"pools": ["other"]})).rejected(&refused),
        attempt("an exception that has expired", helper(), json!({"expires": "2020-01-01"}))
            .rejected(&["its exception \"Volumes\" expired after 2020-01-01", refused[0]]),
        attempt("a requester alone excuses no binding", intruder(), json!({"namespace": null, "serviceAccount": null, "podLabels": null}))
            .doing(Action::Bind("ci-1"))
            .rejected(&["target.name is its node ci-1"]),
        attempt("an excepted workload gets no warning", workload("Deployment", "web", &intruder()), whole_namespace("monitoring")),
        attempt("an excepted pod is bound", intruder(), whole_namespace("monitoring")).doing(Action::Bind("ci-1")),
        attempt("an exception opens no account", job().with_spec(json!({"serviceAccountName": "deployer"})), whole_namespace("gitlab-runner"))
            .by(RUNNER)
            .within("gitlab-runner")
            .rejected(&["reserves for project 1"]),
    ]
}
