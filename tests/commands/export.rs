//! `runner-gate export`.

use serde_json::{Value, json};

use crate::cases::policy;
use crate::support::fixtures::{Merge, large_policy};
use crate::support::{Ran, run_in};

fn export(policy: &Value) -> Ran {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("policy.json"), policy.to_string()).unwrap();
    run_in(dir.path(), &["export", "--policy=policy.json"], b"")
}

#[test]
fn it_is_stable_and_says_what_this_policy_loses() {
    let whole = large_policy(5, 2, 2);
    assert_eq!(export(&whole).expect(0, &["# - Pods that tolerate every taint"]).stdout, export(&whole).stdout);
    let objects = json!(serde_saphyr::from_multiple::<Value>(&export(&whole).stdout).unwrap()).to_string();
    assert!(objects.contains(r#"\"kube-system\""#) && !objects.contains(r#"\"runner-gate\""#), "a namespace is exempt");
    let no_nodes = export(&policy(json!({"nodes": null}))).expect(0, &["runs as default, with no warning"]);
    assert!(!no_nodes.stdout.contains("steered"), "{no_nodes:?}");
}

#[test]
fn an_exception_that_expires_is_refused() {
    let exceptions = json!([{"namespace": "storage", "reason": "A migration", "expires": "2999-01-01"}]);
    let ran = export(&policy(json!({})).with(json!({"exceptions": exceptions})));
    assert_eq!(ran.expect(2, &["\"A migration\" expires"]).stdout, "");
}

#[test]
fn it_does_not_exit_with_0_unless_the_export_is_whole() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("policy.json"), policy(json!({})).to_string()).unwrap();
    std::fs::write(dir.path().join("broken"), "clusters: [").unwrap();
    let ran = run_in(dir.path(), &["export", "--policy=policy.json", "--kubeconfig=broken"], b"");
    assert_eq!(ran.expect(2, &["kubeconfig"]).stdout, "");

    let too_many_projects = export(&large_policy(1, 1, 60)).expect(1, &["kind: MutatingAdmissionPolicy"]);
    assert!(too_many_projects.stderr.contains("projects"), "{too_many_projects:?}");
    assert_eq!(
        export(&policy(json!({"jobs": {"annotations": {"note": "x".repeat(150_000)}}})))
            .expect(2, &["cannot export"])
            .stdout,
        ""
    );
}
