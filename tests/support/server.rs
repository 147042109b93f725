//! One replica of `runner-gate serve`, under its own account's rights.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::api::metric;
use super::cluster::Cluster;
use super::process::{Process, Scratch, binary, eventually, free_port, wait_for};

pub struct Server {
    pub process: Process,
    pub port: u16,
    pub admin_port: u16,
    pub mount: Mount,
    is_current_release: bool,
}

/// Files laid out, and changed, the way the kubelet does it for a ConfigMap or a Secret.
pub struct Mount(Scratch);

impl Mount {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let mount = Self(Scratch::new());
        mount.swap(files);
        for (name, _) in files {
            symlink(Path::new("..data").join(name), mount.path(name)).unwrap();
        }
        mount
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn swap(&self, files: &[(&str, &str)]) {
        let version = self.path(&format!("..{}", fastrand::u64(..)));
        fs::create_dir(&version).unwrap();
        for (name, text) in files {
            fs::write(version.join(name), text).unwrap();
        }
        symlink(version, self.path("..next")).unwrap();
        fs::rename(self.path("..next"), self.path("..data")).unwrap();
    }
}

impl Server {
    /// Starts the replica that the registration points at, and waits until the API server calls it.
    pub fn start(cluster: &Cluster, policy: &str, flags: &[&str]) -> Self {
        let mut server = Self::spawn(cluster, policy, cluster.webhook_port, flags);
        server.wait_until_in_use(cluster);
        server
    }

    pub fn spawn(cluster: &Cluster, policy: &str, port: u16, flags: &[&str]) -> Self {
        Self::spawn_with_stdout(cluster, policy, port, flags, None)
    }

    pub fn spawn_with_stdout(
        cluster: &Cluster,
        policy: &str,
        port: u16,
        flags: &[&str],
        stdout: Option<Stdio>,
    ) -> Self {
        Self::spawn_binary(&binary(), cluster, policy, port, flags, stdout)
    }

    pub fn spawn_binary(
        binary: &Path,
        cluster: &Cluster,
        policy: &str,
        port: u16,
        flags: &[&str],
        stdout: Option<Stdio>,
    ) -> Self {
        let (mount, admin_port) = (Mount::new(&[("policy.yaml", policy)]), free_port());
        let mut command = Command::new(binary);
        command.args(["serve", "--namespace=runner-gate", "--policy"]).arg(mount.path("policy.yaml")).args(flags);
        command.args([format!("--listen=127.0.0.1:{port}"), format!("--admin-listen=127.0.0.1:{admin_port}")]);
        command.env("KUBECONFIG", cluster.kubeconfig_of("runner-gate", "runner-gate"));
        command.stdout(stdout.unwrap_or_else(|| File::create(mount.path("audit.log")).unwrap().into()));
        Self {
            process: Process::spawn(&mut command, mount.path("server.log")),
            port,
            admin_port,
            mount,
            is_current_release: binary == super::process::binary(),
        }
    }

    pub fn wait_until_ready(&mut self) {
        wait_for("the server to be ready", || {
            self.process.assert_running();
            self.admin("/readyz")
        });
    }

    pub fn wait_until_in_use(&mut self, cluster: &Cluster) {
        self.wait_until_ready();
        eventually("the filters and the API server's own rules", || self.times_in_step() >= 1);
        cluster.wait_for_admission();
    }

    /// Swaps the policy file, and waits until the server and the API server both go by it.
    pub fn set_policy(&self, cluster: &Cluster, policy: &str) {
        if fs::read_to_string(self.mount.path("policy.yaml")).unwrap() == policy {
            return;
        }
        let before = self.times_in_step();
        self.mount.swap(&[("policy.yaml", policy)]);
        eventually("the policy to be reloaded", || self.times_in_step() > before);
        cluster.wait_for_admission();
    }

    /// Of the part that has been so least often.
    pub fn times_in_step(&self) -> usize {
        let log = self.process.log();
        let times = |task: &str| log.matches(&format!(r#""in step with the policy","task":"{task}""#)).count();
        // Earlier releases have fewer parts.
        let newer = ["injection", "account-rules"].into_iter().filter(|_| self.is_current_release);
        let tasks = ["filters", "backstop"].into_iter().chain(newer);
        tasks.map(times).min().unwrap()
    }

    /// The body of a 200, or what went wrong.
    pub fn admin(&self, path: &str) -> Result<String, String> {
        admin(self.admin_port, path)
    }

    pub fn try_metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        metric(&self.admin("/metrics").unwrap(), name, labels)
    }

    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        self.try_metric(name, labels).unwrap_or_else(|| panic!("there is no metric {name} {labels:?}"))
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: &[&str], value: f64) {
        wait_for(&format!("{name} {labels:?} to be {value}"), || match self.try_metric(name, labels) {
            Some(found) if found == value => Ok(()),
            found => Err(found),
        });
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("{text:?} in the log"), || self.process.log().contains(text));
    }

    pub fn audit_text(&self) -> String {
        fs::read_to_string(self.mount.path("audit.log")).unwrap()
    }

    /// The audit lines about the object of this name, once there is one.
    pub fn audit_of(&self, name: &str) -> Vec<Value> {
        wait_for(&format!("an audit line about {name}"), || {
            let text = self.audit_text();
            let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let lines = whole_lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
            Some(lines.filter(|line| line["name"] == name).collect::<Vec<_>>())
                .filter(|lines| !lines.is_empty())
                .ok_or(())
        })
    }
}

pub(super) fn admin(port: u16, path: &str) -> Result<String, String> {
    let agent: ureq::Agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
    let mut response = agent.get(format!("http://127.0.0.1:{port}{path}")).call().map_err(|error| error.to_string())?;
    let body = response.body_mut().read_to_string().map_err(|error| error.to_string())?;
    if response.status() == 200 { Ok(body) } else { Err(body) }
}
