//! Replays the pods that the live suite recorded from a real runner.

use runner_gate::harness::Engine;
use serde_json::Value;

use crate::cases::essentials;
use crate::cases::offline::create;
use crate::support::fixtures::recordings;

#[test]
fn the_engine_does_to_each_recorded_pod_what_the_cluster_did() {
    let (mut admitted, mut rejected) = (0, 0);
    for (name, json) in recordings("json") {
        let recording: Value = serde_json::from_str(&json).unwrap();
        let [policy, nodes, accounts] = ["policy", "nodes", "accounts"].map(|key| recording[key].to_string());
        let [requester, namespace] = ["requester", "namespace"].map(|key| recording[key].as_str().unwrap());
        let engine = Engine::new(policy.as_bytes(), &nodes, &accounts).unwrap();
        match create(&engine, &requester.into(), namespace, &recording["sent"]).result {
            Ok(pod) => {
                assert_eq!(essentials(&pod), essentials(&recording["admitted"]), "{name}");
                admitted += 1;
            }
            Err(message) => {
                assert!(
                    recording["rejection"].as_str().is_some_and(|said| said.ends_with(&message)),
                    "{name}: {message}"
                );
                rejected += 1;
            }
        }
        assert_eq!(recording["sent"]["spec"]["containers"][0]["env"], Value::Null, "{name} has variables");
    }
    assert!(admitted >= 8 && rejected >= 2, "only {admitted} and {rejected} were replayed");
}
