//! A job keeps a node that can run it, on a cluster with arm64 and Windows groups.

use super::*;

const ARCH: &str = "kubernetes.io/arch";
const OS: &str = "kubernetes.io/os";
const ANY_ARCH: &str = "v19.2.0";

pub fn cases() -> Vec<Case> {
    let selecting =
        |tag: &str, key: &str, value: &str| job_with_helper(tag).with_spec(json!({"nodeSelector": {key: value}}));
    let no_arch = || json!({"nodeSelector": {ARCH: null}});
    let only_other =
        "node selector kubernetes.io/arch=amd64 was not added: the pod can reach only nodes of another architecture";
    let preference = |key: &str, value: &str| json!({"weight": 100, "preference": term(key, "In", &[value])});
    let either_arm = || requirement(ARCH, "In", &["arm", "arm64"]);
    let windows_toleration = toleration("os", "windows", "NoSchedule");
    let beside_windows = |name: &str, pod: Value| {
        job_case(name, pod.with_spec(json!({"tolerations": [windows_toleration]})))
            .then(json!({"tolerations": [windows_toleration, ci_toleration()]}))
    };
    let require = policy(json!({"nodes": {"label": "pool=later", "taints": [], "placement": "require"}}));
    vec![
        job_case("an arm64 group", selecting(ANY_ARCH, "zone", "b")).then(no_arch()).warned(only_other),
        job_case("an arm64 group, against the helper", selecting("x86_64-v17.9.1", "zone", "b")).then(no_arch()).warned(only_other),
        job_case("a group whose amd64 nodes are not tolerated", job_with_helper(ANY_ARCH).with_spec(requiring(&[term("zone", "In", &["b"]), term("accel", "Exists", &[])])))
            .then(json!({"nodeSelector": null}))
            .warned(only_other),
        job_case("a group with both architectures", job_with_helper(ANY_ARCH).with_spec(requiring(&[term("zone", "Exists", &[])]))),
        job_case("a group at zero", selecting(ANY_ARCH, "zone", "none"))
            .then(no_arch())
            .then(json!({
                "affinity": {"nodeAffinity": {PREFERRED: [preference("dedicated", "gitlab-runner"), preference(ARCH, "amd64")]}},
            })),
        job_case("a group at zero, with a helper that names its architecture", selecting("x86_64-v17.9.1", "zone", "none")),
        job_case("a required pool at zero", selecting(ANY_ARCH, "zone", "a"))
            .under(&require)
            .then(json!({"nodeSelector": {"pool": "later"}, "tolerations": null, "affinity": null})),
        job_case("the 32-bit arm helper", job_with_helper("arm-v17.9.1"))
            .then(json!({"nodeSelector": null}))
            .then(requiring(&[json!({"matchExpressions": [either_arm()]})]))
            .warned("its helper image is built for arm"),
        job_case("the 32-bit arm helper on arm64", selecting("arm-v17.9.1", ARCH, "arm64"))
            .then(json!({"nodeSelector": {ARCH: "arm64"}}))
            .warned("its helper image is built for arm"),
        beside_windows("a Linux job that could reach Windows", selecting("x86_64-v17.9.1", "zone", "a")).then(json!({"nodeSelector": {OS: "linux"}})),
        beside_windows("a Windows job that could reach Linux", job_with_helper("x86_64-v17.9.1-servercore21H2")).then(json!({"nodeSelector": {OS: "windows"}})),
        beside_windows("a custom helper on Windows nodes", selecting(ANY_ARCH, OS, "windows")),
        beside_windows("no OS without jobs.arch", job()).under(&policy(json!({"jobs": {"arch": null}}))).then(json!({"nodeSelector": null})),
    ]
}
