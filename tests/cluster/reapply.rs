//! Applying an unchanged manifest again works, whatever we added the first time.

use serde_json::json;

use crate::cases::essentials;
use crate::shared;
use crate::support::fixtures::*;
use crate::support::{Server, shipped_policy};

#[test]
fn a_steered_pod_and_an_injected_job_can_be_applied_twice() {
    let cluster = shared::cluster();
    let server = Server::start(&cluster, &shipped_policy(), &[]);
    let in_a_zone = requiring(&[term("zone", "Exists", &[])]);
    let own = json!({
        "tolerations": [toleration("spot", "true", "NoSchedule")],
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "serviceAccountName": "default",
        "affinity": {"nodeAffinity": {PREFERRED: [{"weight": 5, "preference": term("zone", "In", &["a"])}]}},
    });
    let mut applied = Vec::new();
    for (user, namespace, pod) in
        [(DEVELOPER, "apps", tolerate_all().with_spec(in_a_zone)), (RUNNER, "gitlab-runner", job().with_spec(own))]
    {
        for server_side in [false, true] {
            let (name, cluster) = (format!("{}-{server_side}", pod["metadata"]["name"].as_str().unwrap()), &cluster);
            cluster.write(&name, &pod.clone().named(&name).to_string());
            let apply = move || {
                let how = format!("--server-side={server_side}");
                cluster.kubectl_ok(&["apply", "--as", user, "--as-group=testers", "-n", namespace, &how, "-f", &name]);
                essentials(&cluster.api.get(&format!("/api/v1/namespaces/{namespace}/pods/{name}")).ok())
            };
            let first = apply();
            assert_ne!(first, essentials(&pod));
            assert_eq!(apply(), first);
            applied.push((apply, first));
        }
    }
    server.set_policy(&cluster, &shipped_policy().replace("enforce", "audit"));
    applied.iter().for_each(|(apply, first)| assert_eq!(apply(), *first));
}
