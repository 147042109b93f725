//! What must hold for every policy and pod, on seeded samples.

use runner_gate::harness::{Engine, Route};
use serde_json::{Value, json};

use crate::cases::generated::{Generator, LABELS, Request};
use crate::cases::offline::{admit, apply_patch, as_it_arrives, ask, create, engine};
use crate::cases::{CONFINED_LABEL, DISRUPTION_ANNOTATION, MESH_LABEL};
use crate::support::fixtures::*;

struct Sample<'a> {
    engine: &'a Engine,
    request: Request,
    before: Value,
    after: Value,
}

impl Sample<'_> {
    fn review_of(&self, pod: &Value) -> Value {
        review(&self.request.requester, self.request.namespace, pod, None)
    }
}

/// Mutates 3,000 pods under 60 policies. Applying the patch is itself the first property.
fn for_each_sample(seed: u64, mut check: impl FnMut(&Sample<'_>)) {
    let mut generator = Generator::seeded(seed);
    let mut changed = 0;
    for _ in 0..60 {
        let engine = engine(&generator.policy());
        for _ in 0..50 {
            let request = generator.request();
            let unknown = json!({
                "metadata": {"future": [1, {"a": null}]}, "spec": {"futureField": {"nested": true}}, "status": {},
            });
            let before = as_it_arrives(&request.pod).with(unknown);
            let mut sample = Sample { engine: &engine, request, after: before.clone(), before };
            apply_patch(&ask(&engine, Route::Mutate, &sample.review_of(&sample.before), None), &mut sample.after);
            changed += usize::from(sample.after != sample.before);
            check(&sample);
        }
    }
    assert!(changed > 400, "only {changed} samples were changed, too few to prove much");
}

#[test]
fn every_patch_applies_and_a_second_pass_is_empty() {
    for_each_sample(1, |sample| {
        let second = ask(sample.engine, Route::Mutate, &sample.review_of(&sample.after), None);
        assert!(second["patch"].is_null(), "{second} for {}", sample.after);
    });
}

#[test]
fn a_patch_only_adds_and_only_to_its_own_fields() {
    let without_own_fields = |pod: &Value| {
        let own = json!({
            "tolerations": null, "nodeSelector": null, "affinity": null, "serviceAccountName": null, "serviceAccount": null, "imagePullSecrets": null,
        });
        let metadata = json!({"labels": {"runner-gate/pool": null, CONFINED_LABEL: null, MESH_LABEL: null}, "annotations": {DISRUPTION_ANNOTATION: null}});
        let mut pod = pod.clone().with_spec(own).with(json!({"metadata": metadata}));
        remove_token(&mut pod);
        pod
    };
    let (mut labelled, mut annotated, mut lost_tokens) = (0, 0, 0);
    for_each_sample(2, |Sample { before, after, .. }| {
        assert!(is_kept(&before["metadata"], &after["metadata"]), "{before} became {after}");
        labelled += usize::from(after["metadata"]["labels"][MESH_LABEL] == "false");
        annotated += usize::from(before["metadata"]["annotations"] != after["metadata"]["annotations"]);
        assert_eq!(without_own_fields(before), without_own_fields(after));
        for field in ["tolerations", "nodeSelector", "affinity", "imagePullSecrets"] {
            assert!(
                is_kept(&before["spec"][field], &after["spec"][field]),
                "{field} lost something: {before} became {after}"
            );
        }
        let (old_account, account) = (&before["spec"]["serviceAccountName"], &after["spec"]["serviceAccountName"]);
        assert!(old_account == account || old_account == "default");
        let has_token = after.to_string().contains("kube-api-access-");
        assert_eq!(has_token, account != "private", "{after}");
        lost_tokens += usize::from(!has_token);
    });
    assert!(labelled > 50 && annotated > 50 && lost_tokens > 20, "only {labelled}, {annotated} and {lost_tokens}");
}

fn remove_token(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|item| !item["name"].as_str().is_some_and(|name| name.starts_with("kube-api-access-")));
            items.iter_mut().for_each(remove_token);
        }
        Value::Object(fields) => fields.values_mut().for_each(remove_token),
        _ => {}
    }
}

/// Whether `new` is `old` with, at most, fields added and items appended.
fn is_kept(old: &Value, new: &Value) -> bool {
    match old {
        Value::Null => true,
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| is_kept(item, &new[index])),
        Value::Object(fields) => new.is_object() && fields.iter().all(|(key, value)| is_kept(value, &new[key])),
        _ => old == new,
    }
}

#[test]
fn mutation_never_turns_an_admissible_pod_into_a_rejected_one() {
    let mut injected = 0;
    for_each_sample(3, |sample| {
        let verdict = |pod: &Value| ask(sample.engine, Route::Validate, &sample.review_of(pod), None);
        if verdict(&sample.before)["allowed"] == true {
            assert_eq!(verdict(&sample.after)["allowed"], true, "{} became {}", sample.before, sample.after);
            injected += usize::from(is_injected(&sample.after));
        }
    });
    assert!(injected > 200, "only {injected} injected jobs were validated");
}

#[test]
fn a_plain_job_is_never_rejected_by_any_policy_that_loads() {
    let mut generator = Generator::seeded(4);
    for _ in 0..500 {
        let policy = generator.policy();
        let engine = engine(&policy);
        for helper in ["x86_64-v17.9.1", "arm64-v17.9.1"] {
            let seen = create(&engine, &RUNNER.into(), "gitlab-runner", &job_with_helper(helper));
            // A confining pool knows its jobs by their labels and their namespace, and this one may fit no entry.
            let fits_no_entry = [("lacks the pod labels", "podLabels"), ("is not among its runner's", "jobNamespaces")]
                .iter()
                .any(|(words, key)| {
                    seen.result.as_ref().is_err_and(|why| why.contains(words)) && policy.to_string().contains(key)
                });
            assert!(seen.result.is_ok() || fits_no_entry, "{seen:?} under {policy}");
        }
    }
}

#[test]
fn audit_mode_never_changes_or_rejects_but_says_what_it_would_do() {
    let mut generator = Generator::seeded(5);
    let mut held_back = 0;
    for _ in 0..40 {
        let policy = generator.policy().with(json!({"backstop": generator.one_in(2)}));
        let in_mode = |mode: &str| {
            let mut policy = policy.clone();
            policy["pools"].as_array_mut().unwrap().iter_mut().for_each(|pool| pool["mode"] = json!(mode));
            engine(&policy)
        };
        let (audit, enforce) = (in_mode("audit"), in_mode("enforce"));
        for _ in 0..50 {
            let Request { requester, namespace, pod } = generator.request();
            let (arrived, seen) = (as_it_arrives(&pod), create(&audit, &requester, namespace, &pod));
            assert_eq!(seen.result.as_ref(), Ok(&arrived));
            if create(&enforce, &requester, namespace, &pod).result.as_ref() != Ok(&arrived) {
                assert!(seen.warnings.iter().any(|warning| warning.contains("audit mode, and would")), "{seen:?}");
                held_back += 1;
            }
            let changed = arrived.clone().with_spec(generator.placement());
            let admitted = admit(&audit, review(&requester, namespace, &changed, Some(&arrived)), None).result.unwrap();
            // It may only put back a requirement against a label, and only one that the stored pod had.
            let added = json_patch::diff(&changed, &admitted).to_string();
            let had = |(key, value): &(&str, &str)| {
                arrived["spec"]["affinity"].to_string().contains(&requirement(key, "NotIn", &[value]).to_string())
            };
            let put_back = || LABELS.iter().any(|label| had(label) && added.contains(label.0));
            let but_affinity = |pod: &Value| pod.clone().with_spec(json!({"affinity": null}));
            assert_eq!(but_affinity(&admitted), but_affinity(&changed));
            assert!(admitted == changed || (is_kept(&changed, &admitted) && put_back()), "{arrived} gained {added}");
        }
    }
    assert!(held_back > 400, "only {held_back} requests had anything held back");
}

#[test]
fn no_damaged_review_or_policy_panics() {
    let mut generator = Generator::seeded(6);
    let (mut judged, mut compiled) = (0, 0);
    for _ in 0..60 {
        let policy = generator.policy();
        let engine = engine(&policy);
        for _ in 0..10 {
            let mut damaged = policy.clone();
            damage(&mut generator, &mut damaged);
            if let Ok(engine) = Engine::new(damaged.to_string().as_bytes(), "[]", "[]") {
                // Rendering it is what could panic.
                engine.cel();
                compiled += 1;
            }
        }
        for _ in 0..100 {
            let Request { requester, namespace, pod } = generator.request();
            let mut review = review(&requester, namespace, &as_it_arrives(&pod), None);
            damage(&mut generator, &mut review);
            for route in [Route::Mutate, Route::Validate] {
                // The engine catches its own panics, and reports them in the answer.
                if let Ok(answer) = engine.review(route, review.to_string().as_bytes(), None) {
                    assert!(!String::from_utf8(answer).unwrap().contains(r#""failed-open":"panic""#), "{review}");
                    judged += 1;
                }
            }
        }
    }
    assert!((30..500).contains(&compiled), "{compiled} of 600 damaged policies loaded");
    assert!(judged > 6000, "only {judged} damaged reviews got as far as the engine");
}

/// Replaces one random value, at any depth, with one of another shape.
fn damage(generator: &mut Generator, value: &mut Value) {
    let children: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields
            .values_mut()
            .filter(|value| value.is_object() || value.is_array() || generator.0.u8(..4) == 0)
            .collect(),
        _ => Vec::new(),
    };
    if children.is_empty() || generator.one_in(8) {
        let junk = [
            Value::Null,
            json!(""),
            json!("é\u{0}\n~/"),
            json!(-1),
            json!([]),
            json!({}),
            json!([null]),
            json!([{}]),
            json!("*"),
        ];
        *value = junk[generator.0.usize(..junk.len())].clone();
    } else {
        let index = generator.0.usize(..children.len());
        damage(generator, children.into_iter().nth(index).unwrap());
    }
}

#[test]
fn applying_a_pod_again_keeps_what_it_was_given() {
    for_each_sample(7, |sample @ Sample { before, after, .. }| {
        let own = ["tolerations", "nodeSelector", "affinity", "serviceAccountName", "serviceAccount"];
        let mut applied = after.clone();
        own.iter().for_each(|field| applied["spec"][field] = before["spec"][field].clone());
        let update = review(&sample.request.requester, sample.request.namespace, &applied, Some(after));
        apply_patch(&ask(sample.engine, Route::Mutate, &update, None), &mut applied);
        assert_eq!(own.map(|field| &applied["spec"][field]), own.map(|field| &after["spec"][field]), "{before}");
    });
}
