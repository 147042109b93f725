//! `confine: privileged` against the API server's own Pod Security admission. This takes Kubernetes 1.34.

use serde_json::{Value, json};

use crate::cases::policy;
use crate::shared;
use crate::support::Server;
use crate::support::fixtures::*;

fn security_contexts() -> Vec<Value> {
    let mut contexts = vec![json!({"runAsUser": 0})];
    for profile in [
        json!({"type": "Unconfined"}),
        json!({"type": "RuntimeDefault"}),
        json!({"type": "Localhost", "localhostProfile": "a"}),
    ] {
        contexts.extend([json!({"seccompProfile": profile}), json!({"appArmorProfile": profile})]);
    }
    for kind in ["spc_t", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"] {
        contexts.push(json!({"seLinuxOptions": {"type": kind}}));
    }
    contexts.extend(["user", "role", "level"].map(|field| json!({"seLinuxOptions": {field: "a"}})));
    contexts.push(json!({"windowsOptions": {"hostProcess": false}}));
    contexts
}

fn containers() -> Vec<Value> {
    let mut contexts = security_contexts();
    contexts.extend([json!({"privileged": true}), json!({"privileged": false}), json!({"procMount": "Default"})]);
    let capabilities = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP \
        SETUID SYS_CHROOT NET_RAW SYS_ADMIN ALL CAP_CHOWN chown";
    contexts.extend(capabilities.split(' ').map(|name| json!({"capabilities": {"add": [name]}})));
    let mut containers: Vec<Value> = contexts.into_iter().map(|context| json!({"securityContext": context})).collect();
    containers.extend([0, 8080].map(|port| json!({"ports": [{"containerPort": 80, "hostPort": port}]})));
    for (action, host) in [("httpGet", "192.0.2.1"), ("tcpSocket", "192.0.2.1"), ("httpGet", "")] {
        let handler = json!({action: {"port": 80, "host": host}});
        containers.extend(["livenessProbe", "readinessProbe", "startupProbe"].map(|probe| json!({probe: handler})));
        containers.extend(["postStart", "preStop"].map(|hook| json!({"lifecycle": {hook: handler}})));
    }
    containers
}

fn jobs() -> Vec<Value> {
    let mut specs: Vec<Value> = security_contexts().into_iter().map(|it| json!({"securityContext": it})).collect();
    specs.extend(["hostNetwork", "hostPID", "hostIPC"].map(|field| json!({field: true})));
    specs.push(json!({"hostNetwork": true, "securityContext": {"windowsOptions": {"hostProcess": true}}}));
    let sysctls =
        "kernel.shm_rmid_forced kernel.msgmax net.core.somaxconn net/ipv4/tcp_syncookies".split(' ').map(str::to_owned);
    let of_ipv4 = "ip_local_port_range ip_local_reserved_ports ip_unprivileged_port_start ping_group_range tcp_fin_timeout \
        tcp_keepalive_intvl tcp_keepalive_probes tcp_keepalive_time tcp_rmem tcp_wmem tcp_syncookies ip_forward";
    let sysctls = sysctls.chain(of_ipv4.split(' ').map(|name| format!("net.ipv4.{name}")));
    specs.extend(sysctls.map(|name| json!({"securityContext": {"sysctls": [{"name": name, "value": "1"}]}})));
    let mut jobs: Vec<Value> = specs.into_iter().map(|spec| job().with_spec(spec)).collect();

    let with_container = |list: &str, change: &Value| {
        let mut pod = job();
        pod["spec"][list][0] = pod["spec"][list][0].take().with(change.clone());
        pod
    };
    for change in containers() {
        jobs.push(with_container("containers", &change));
        jobs.push(with_container("initContainers", &change.with(json!({"restartPolicy": "Always"}))));
    }
    let unmasked = with_container("containers", &json!({"securityContext": {"procMount": "Unmasked"}}));
    jobs.push(unmasked.with_spec(json!({"hostUsers": false})));
    let mut with_host_path = job();
    with_host_path["spec"]["volumes"][0] = json!({"name": "repo", "hostPath": {"path": "/"}});
    jobs.push(with_host_path);
    for profile in ["unconfined", "runtime/default", "localhost/a"] {
        let annotations = json!({"container.apparmor.security.beta.kubernetes.io/build": profile});
        jobs.push(job().with(json!({"metadata": {"annotations": annotations}})));
    }
    jobs
}

#[test]
fn a_job_is_confined_exactly_if_baseline_refuses_it() {
    let cluster = shared::cluster();
    let baseline = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
    cluster.api.send("PATCH", "/api/v1/namespaces/apps", &baseline).ok();
    let server = Server::start(&cluster, &policy(json!({"nodes": {"confine": "privileged"}})).to_string(), &[]);
    cluster.wait_for_validating_policies();
    let runner = cluster.api.acting_as(RUNNER);
    let is_refused =
        |pod: &Value| cluster.api.acting_as(DEVELOPER).try_pod("apps", pod).is_rejected_for("violates PodSecurity");
    let judged: Vec<(Value, bool)> = jobs().into_iter().map(|pod| (pod.clone(), is_refused(&pod))).collect();
    let refused = judged.iter().filter(|(_, is_refused)| *is_refused).count();
    assert!(refused > 50 && judged.len() - refused > 50, "{refused} of {}", judged.len());

    for (pod, is_refused) in &judged {
        let is_confined =
            runner.try_pod("gitlab-runner", pod).ok()["metadata"]["labels"]["runner-gate/confined"] == "ci";
        assert_eq!(is_confined, *is_refused, "the webhook: {pod}");
    }
    drop(server);
    for (pod, is_refused) in judged {
        let leaving = pod.with_spec(json!({"nodeSelector": {"dedicated": "db"}}));
        let is_rejected = runner.try_pod("gitlab-runner", &leaving).is_rejected_for("confines it");
        assert_eq!(is_rejected, is_refused, "the backstop: {leaving}");
    }
}
