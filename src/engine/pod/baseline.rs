//! What Pod Security's baseline level refuses, as of Kubernetes 1.34. Such a pod can reach its host.

use super::json::{List, Text, views};
use super::view::{Container, Pod};

pub const CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
pub const SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
pub const SELINUX_TYPES: [&str; 5] = ["", "container_engine_t", "container_init_t", "container_kvm_t", "container_t"];
/// Of seccomp and of AppArmor.
pub const PROFILE_TYPES: [&str; 2] = ["Localhost", "RuntimeDefault"];
/// An annotation that starts so sets one container's AppArmor profile.
pub const APPARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";

views! {
    /// A pod's or a container's.
    pub struct SecurityContext<'a> {
        pub privileged: Option<bool>,
        pub capabilities: Option<Capabilities<'a>>,
        pub proc_mount: Option<Text<'a>>,
        pub seccomp_profile: Option<Profile<'a>>,
        pub app_armor_profile: Option<Profile<'a>>,
        pub se_linux_options: Option<SeLinux<'a>>,
        pub windows_options: Option<Windows>,
        pub sysctls: List<Sysctl<'a>>,
    }

    pub struct Capabilities<'a> {
        pub add: List<Text<'a>>,
    }

    pub struct Profile<'a> {
        pub r#type: Text<'a>,
    }

    pub struct SeLinux<'a> {
        pub r#type: Text<'a>,
        pub user: Text<'a>,
        pub role: Text<'a>,
    }

    pub struct Sysctl<'a> {
        pub name: Text<'a>,
    }

    /// A probe or a lifecycle hook. The kubelet makes its calls, from the host.
    pub struct Handler<'a> {
        pub http_get: Option<Address<'a>>,
        pub tcp_socket: Option<Address<'a>>,
    }

    pub struct Address<'a> {
        pub host: Text<'a>,
    }

    pub struct Lifecycle<'a> {
        pub post_start: Option<Box<Handler<'a>>>,
        pub pre_stop: Option<Box<Handler<'a>>>,
    }
}

#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Windows {
    pub host_process: Option<bool>,
}

#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub host_port: Option<i64>,
}

impl Pod<'_> {
    pub fn is_privileged(self) -> bool {
        let spec = self.spec;
        let mut annotations = self.metadata.iter().flat_map(|metadata| metadata.annotations.iter());
        [spec.host_network, spec.host_pid, spec.host_ipc].contains(&Some(true))
            || spec.volumes.iter().any(|volume| volume.host_path.is_some())
            || spec.security_context.as_deref().is_some_and(SecurityContext::is_privileged)
            || spec.init_containers.iter().chain(&*spec.containers).any(Container::is_privileged)
            || annotations.any(|(key, value)| lifts_apparmor(key, value))
    }
}

impl Container<'_> {
    fn is_privileged(&self) -> bool {
        let probes = [&self.liveness_probe, &self.readiness_probe, &self.startup_probe];
        let hooks = self.lifecycle.iter().flat_map(|hooks| [&hooks.post_start, &hooks.pre_stop]);
        self.security_context.as_deref().is_some_and(SecurityContext::is_privileged)
            || self.ports.iter().any(|port| port.host_port.unwrap_or(0) != 0)
            || probes.into_iter().chain(hooks).flatten().any(|handler| handler.names_a_host())
    }
}

impl SecurityContext<'_> {
    fn is_privileged(&self) -> bool {
        let mut added = self.capabilities.iter().flat_map(|capabilities| &*capabilities.add);
        let mut profiles = self.seccomp_profile.iter().chain(&self.app_armor_profile);
        self.privileged == Some(true)
            || added.any(|name| !CAPABILITIES.contains(&&**name))
            || self.proc_mount.as_ref().is_some_and(|mount| *mount != "Default")
            || profiles.any(|profile| !PROFILE_TYPES.contains(&&*profile.r#type))
            || self.se_linux_options.as_ref().is_some_and(SeLinux::is_privileged)
            || self.windows_options.as_ref().is_some_and(|options| options.host_process == Some(true))
            || self.sysctls.iter().any(|sysctl| !SYSCTLS.contains(&&*sysctl.name))
    }
}

impl SeLinux<'_> {
    fn is_privileged(&self) -> bool {
        !SELINUX_TYPES.contains(&&*self.r#type) || !self.user.is_empty() || !self.role.is_empty()
    }
}

impl Handler<'_> {
    fn names_a_host(&self) -> bool {
        self.http_get.iter().chain(&self.tcp_socket).any(|address| !address.host.is_empty())
    }
}

fn lifts_apparmor(key: &str, profile: &str) -> bool {
    key.starts_with(APPARMOR_ANNOTATION)
        && !matches!(profile, "" | "runtime/default")
        && !profile.starts_with("localhost/")
}
