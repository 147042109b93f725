//! What is sent: a job pod of a realistic size, its review, and a policy with many pools.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::fixtures::{self, Merge, PREFERRED, RUNNER};
use crate::support::{Cluster, shipped_policy};

pub const JOB_NAMESPACE: &str = "gitlab-runner";
/// Enough variables to make a review of 12 KB.
pub const USUAL_VARIABLES: usize = 42;
pub const MANY_POOLS: usize = 50;
/// Stands in the uid and the pod's name, and is replaced by a serial number in each request.
const STAMP: &str = "5e71a1ed";

/// An AdmissionReview, as the API server would send it.
#[derive(Clone)]
pub struct Review {
    pub route: &'static str,
    pub body: Stamped,
}

/// Text that can be made unique without being built again.
#[derive(Clone)]
pub struct Stamped {
    pub text: String,
    stamps: Vec<usize>,
}

impl Stamped {
    pub fn new(text: String) -> Self {
        Self { stamps: text.match_indices(STAMP).map(|(start, _)| start).collect(), text }
    }

    pub fn numbered(&mut self, serial: u32) -> &str {
        let digits = format!("{serial:08x}");
        for start in &self.stamps {
            self.text.replace_range(*start..start + STAMP.len(), &digits);
        }
        &self.text
    }
}

impl Review {
    pub fn of_job(cluster: &Cluster, variables: usize) -> Self {
        Self::of(cluster, "/mutate", RUNNER, JOB_NAMESPACE, job(variables))
    }

    /// A developer's pod that names the pool's taint.
    pub fn of_intruder(cluster: &Cluster) -> Self {
        Self::of(cluster, "/validate", fixtures::DEVELOPER, "apps", fixtures::intruder())
    }

    pub fn of_tolerant_pod(cluster: &Cluster) -> Self {
        Self::of(cluster, "/mutate", fixtures::DEVELOPER, "apps", fixtures::tolerate_all())
    }

    /// It tolerates every taint with the effect of the shipped pool's, which the other teams' pools do not share.
    pub fn of_pod_tolerating_one_pool(cluster: &Cluster) -> Self {
        let pod = fixtures::nginx().with_spec(json!({"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}));
        Self::of(cluster, "/mutate", fixtures::DEVELOPER, "apps", pod)
    }

    /// Takes the pod from a dry run, which adds the defaults, token volume and managed fields.
    fn of(cluster: &Cluster, route: &'static str, user: &str, namespace: &str, pod: Value) -> Self {
        let name = format!("{}-{STAMP}", pod["metadata"]["name"].as_str().unwrap());
        // No webhook is called for kube-system.
        let object = cluster.api.try_pod("kube-system", &pod.named(&name)).ok().with(json!({
            "metadata": {"namespace": namespace, "uid": null, "creationTimestamp": null},
            "status": {"phase": null, "qosClass": null},
        }));
        let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
        let resource = json!({"group": "", "version": "v1", "resource": "pods"});
        let rest = json!({
            "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
            "name": name, "namespace": namespace, "operation": "CREATE", "dryRun": false,
            "userInfo": {"username": user, "groups": ["system:authenticated"]},
            "object": object, "oldObject": null,
            "options": {"kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1"},
        });
        let body = format!(
            r#"{{"kind":"AdmissionReview","apiVersion":"admission.k8s.io/v1","request":{{"uid":"{STAMP}-6393-11e8-b7cc-42010a800002",{}}}"#,
            &rest.to_string()[1..]
        );
        Self { route, body: Stamped::new(body) }
    }

    pub fn kilobytes(&self) -> f64 {
        self.body.text.len() as f64 / 1000.0
    }

    /// The pod with the answer's patch applied.
    pub fn patched(&self, answer: &str) -> Value {
        let mut pod = serde_json::from_str::<Value>(&self.body.text).unwrap()["request"]["object"].take();
        let patch: json_patch::Patch =
            serde_json::from_slice(&BASE64_STANDARD.decode(patch_of(answer)).unwrap()).unwrap();
        json_patch::patch(&mut pod, &patch).unwrap();
        pod
    }
}

/// In base64.
pub fn patch_of(answer: &str) -> String {
    let response = serde_json::from_str::<Value>(answer).unwrap()["response"].take();
    response["patch"].as_str().unwrap_or_else(|| panic!("no patch in {answer}")).to_owned()
}

/// Most of a real job pod is its variables.
pub fn job(variables: usize) -> Value {
    let variable = |index: usize| {
        let value = format!("{}/{index}", &fixtures::JOB_URL[..8 + index * 7 % 40]);
        json!({"name": format!("CI_PIPELINE_SETTING_{index}"), "value": value})
    };
    let mut pod = fixtures::job();
    pod["spec"]["containers"][0]["env"] = (0..variables).map(variable).collect();
    pod
}

/// What the shipped policy asks for. Every contender is held to it before it is timed.
#[track_caller]
pub fn assert_injected(contender: &str, pod: &Value) {
    let spec = &pod["spec"];
    let found = json!({
        "pool": pod["metadata"]["labels"]["runner-gate/pool"],
        "tolerates": spec["tolerations"].as_array().unwrap().contains(&fixtures::ci_toleration()),
        "selector": spec["nodeSelector"],
        "preferred": spec["affinity"]["nodeAffinity"][PREFERRED],
        "account": spec["serviceAccountName"],
    });
    let wanted = json!({
        "pool": "ci",
        "tolerates": true,
        "selector": {"kubernetes.io/arch": "amd64"},
        "preferred": [{"weight": 100, "preference": fixtures::term("dedicated", "In", &["gitlab-runner"])}],
        "account": "ci-job",
    });
    assert_eq!(found, wanted, "{contender} did not inject the job");
}

/// The shipped policy behind other teams' pools, so that its own pool is the last to be tried.
pub fn policy_of_many_pools() -> String {
    let mut policy: Value = serde_saphyr::from_str(&shipped_policy()).unwrap();
    let teams = (1..MANY_POOLS).map(|team| {
        json!({
            "name": format!("team-{team}"),
            "runners": [{"namespace": format!("team-{team}"), "serviceAccount": "*gitlab-runner*"}],
            "nodes": {"taints": [format!("dedicated=team-{team}:NoSchedule")], "label": format!("dedicated=team-{team}")},
            "jobs": {"arch": "amd64", "serviceAccount": "ci-job"},
        })
    });
    policy["pools"] = teams.chain([policy["pools"][0].take()]).collect();
    policy.to_string()
}
