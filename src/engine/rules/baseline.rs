//! [`crate::engine::pod::Pod::is_privileged`] in CEL.

use super::cel::{any, string};
use crate::engine::pod::baseline::{APPARMOR_ANNOTATION, CAPABILITIES, PROFILE_TYPES, SELINUX_TYPES, SYSCTLS};

pub fn is_privileged(pod: &str) -> String {
    let namespaces = ["hostNetwork", "hostPID", "hostIPC"].map(|field| format!("{pod}.spec.?{field}.orValue(false)"));
    let host_path = format!("{pod}.spec.?volumes.orValue([]).exists(v, has(v.hostPath))");
    let containers = format!("({pod}.spec.?initContainers.orValue([]) + {pod}.spec.containers)");
    let by_container = format!("{containers}.exists(c, {})", container_reaches_host());
    // A pod's spec has a security context just as a container does.
    let by_context = format!(
        "([dyn({pod}.spec)] + {containers}).exists(c, has(c.securityContext) && {})",
        context_reaches_host("c.securityContext")
    );
    any(namespaces.into_iter().chain([host_path, by_context, by_container, lifts_apparmor(pod)]))
}

fn container_reaches_host() -> String {
    let handlers =
        "[c.?livenessProbe, c.?readinessProbe, c.?startupProbe, c.?lifecycle.?postStart, c.?lifecycle.?preStop]";
    any([
        "c.?ports.orValue([]).exists(p, p.?hostPort.orValue(0) != 0)".into(),
        format!(r#"{handlers}.exists(h, h.?httpGet.?host.orValue("") != "" || h.?tcpSocket.?host.orValue("") != "")"#),
    ])
}

fn context_reaches_host(context: &str) -> String {
    let is_unlisted = |field: &str, absent: &str, allowed: &[&str]| {
        format!("!({context}.?{field}.orValue({}) in {})", string(absent), list(allowed))
    };
    any([
        format!("{context}.?privileged.orValue(false)"),
        format!("{context}.?capabilities.?add.orValue([]).exists(name, !(name in {}))", list(&CAPABILITIES)),
        is_unlisted("procMount", "Default", &["Default"]),
        is_unlisted("seccompProfile.?type", "RuntimeDefault", &PROFILE_TYPES),
        is_unlisted("appArmorProfile.?type", "RuntimeDefault", &PROFILE_TYPES),
        is_unlisted("seLinuxOptions.?type", "", &SELINUX_TYPES),
        is_unlisted("seLinuxOptions.?user", "", &[""]),
        is_unlisted("seLinuxOptions.?role", "", &[""]),
        format!("{context}.?windowsOptions.?hostProcess.orValue(false)"),
        format!("{context}.?sysctls.orValue([]).exists(s, !(s.name in {}))", list(&SYSCTLS)),
    ])
}

fn lifts_apparmor(pod: &str) -> String {
    format!(
        r#"{pod}.metadata.?annotations.orValue({{}}).exists(k, k.startsWith({}) && !{pod}.metadata.annotations[k].matches("^($|runtime/default$|localhost/)"))"#,
        string(APPARMOR_ANNOTATION)
    )
}

fn list(words: &[&str]) -> String {
    format!("[{}]", words.iter().map(|word| string(word)).collect::<Vec<_>>().join(", "))
}
