//! A real control plane on loopback, with the shipped manifests applied.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, OnceLock};

use serde_json::{Value, json};

use super::api::{Api, TESTERS, metric};
use super::etcd::{Contents, Etcd};
use super::process::{Process, Scratch, eventually, free_port, repository, tool, wait_for};

/// Users with a token of their own. The last two have only the rights that Kubernetes gives them.
const USERS: [(&str, &str); 3] =
    [("admin", ",system:masters"), ("system:kube-controller-manager", ""), ("system:kube-scheduler", "")];

pub struct Cluster {
    pub api: Api,
    /// Where the registration sends reviews.
    pub webhook_port: u16,
    controllers: Vec<Process>,
    pub api_server: Process,
    api_server_command: Command,
    pub etcd: Etcd,
    etcd_process: Process,
    /// By the tests that had this control plane before.
    missed_earlier: f64,
    secret: String,
    kubectl: OnceLock<PathBuf>,
    dir: Scratch,
}

impl Cluster {
    pub const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/00-runner-gate";
    pub const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/runner-gate";
    pub const BACKSTOP: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/runner-gate-backstop";
    pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/runner-gate/leases/runner-gate";
    pub const LEDGER: &str = "/api/v1/namespaces/runner-gate/configmaps/runner-gate-ledger";
    pub const SECRET: &str = "/api/v1/namespaces/runner-gate/secrets/runner-gate-tls";

    /// etcd and the API server, with nothing installed.
    pub fn start(api_server_flags: &[&str]) -> Self {
        Self::start_with(&[], api_server_flags)
    }

    pub fn start_with(etcd_flags: &[&str], api_server_flags: &[&str]) -> Self {
        let dir = Scratch::new();
        let write = |name: &str, text: &str| fs::write(dir.path().join(name), text).unwrap();
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let signer = rcgen::KeyPair::generate().unwrap();
        let secret = format!("{:032x}", fastrand::u128(..));
        write("api.crt", &serving.cert.pem());
        write("api.key", &serving.signing_key.serialize_pem());
        write("accounts.key", &signer.serialize_pem());
        write("accounts.pub", &signer.public_key_pem());
        write("tokens.csv", &USERS.map(|(user, groups)| format!("{secret}-{user},{user},{user}{groups}\n")).concat());

        let (store, peer, port) =
            (format!("http://127.0.0.1:{}", free_port()), format!("http://127.0.0.1:{}", free_port()), free_port());
        let mut etcd = Command::new(tool("etcd"));
        etcd.args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--listen-client-urls",
            &store,
            "--advertise-client-urls",
            &store,
        ]);
        etcd.args(["--listen-peer-urls", &peer]).args(etcd_flags).current_dir(dir.path()).stdout(Stdio::null());
        let etcd = Process::spawn(&mut etcd, dir.path().join("etcd.log"));

        let mut command = Command::new(tool("kube-apiserver"));
        command
            .current_dir(dir.path())
            .args([&format!("--etcd-servers={store}"), &format!("--secure-port={port}")])
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--allow-privileged",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/24",
                "--tls-cert-file=api.crt",
                "--tls-private-key-file=api.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=Node,RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
            ]);
        command.args(api_server_flags);
        let mut cluster = Self {
            api: Api::new(format!("https://127.0.0.1:{port}"), &serving.cert.pem(), &format!("{secret}-admin")),
            webhook_port: free_port(),
            controllers: Vec::new(),
            api_server: Process::spawn(&mut command, dir.path().join("kube-apiserver.log")),
            api_server_command: command,
            etcd: Etcd { url: store },
            etcd_process: etcd,
            missed_earlier: 0.0,
            secret,
            kubectl: OnceLock::new(),
            dir,
        };
        cluster.wait_until_ready();
        cluster.write_kubeconfig("admin", &format!("{}-admin", cluster.secret));
        cluster.bind_role("cluster-admin", json!({"kind": "Group", "name": TESTERS}));
        cluster
    }

    fn wait_until_ready(&mut self) {
        wait_for("the API server", || {
            self.etcd_process.assert_running();
            self.api_server.assert_running();
            let answer = self.api.try_send("GET", "/readyz", "text/plain", "").map_err(|error| error.to_string())?;
            answer.is_ok().then_some(()).ok_or(answer.body.to_string())
        });
    }

    /// After `api_server.kill()`.
    pub fn restart_api_server(&mut self) {
        self.api_server = Process::spawn(&mut self.api_server_command, self.dir.path().join("kube-apiserver.log"));
        self.wait_until_ready();
    }

    /// Undoes all that a test has done, but for the API server's metrics.
    pub fn reset(&mut self, pristine: &Contents) {
        self.controllers.clear();
        self.etcd.restore(pristine);
        self.wait_for_validating_policies();
        (self.webhook_port, self.missed_earlier) = (free_port(), self.missed_earlier + self.missed_calls());
    }

    /// The controller manager and the scheduler, under their real identities.
    pub fn start_controllers(&mut self) {
        // No kubelet reports on the nodes, so the lifecycle controller would taint them all.
        let manager = [
            "--use-service-account-credentials",
            "--controllers=*,-nodelifecycle",
            "--service-account-private-key-file=accounts.key",
        ];
        for (name, flags) in [("kube-controller-manager", &manager[..]), ("kube-scheduler", &[])] {
            let kubeconfig = self.write_kubeconfig(name, &format!("{}-system:{name}", self.secret));
            let mut command = Command::new(tool(name));
            command
                .current_dir(self.dir.path())
                .arg("--kubeconfig")
                .arg(kubeconfig)
                .args(["--secure-port=0", "--leader-elect=false"]);
            self.controllers.push(Process::spawn(command.args(flags), self.dir.path().join(format!("{name}.log"))));
        }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join("admin.kubeconfig")
    }

    /// A kubeconfig with exactly the rights of this service account.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> PathBuf {
        self.write_kubeconfig(
            &format!("{namespace}-{account}-{}", fastrand::u32(..)),
            &self.token_of(namespace, account),
        )
    }

    pub fn token_of(&self, namespace: &str, account: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let granted = self.api.send("POST", &path, &json!({"spec": {"expirationSeconds": 86_400}})).ok();
        granted["status"]["token"].as_str().unwrap().to_owned()
    }

    fn write_kubeconfig(&self, name: &str, token: &str) -> PathBuf {
        self.write_kubeconfig_for(&self.api.url, name, token)
    }

    pub(super) fn write_kubeconfig_for(&self, url: &str, name: &str, token: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "local",
            "clusters": [{"name": "local", "cluster": {"server": url, "certificate-authority": self.dir().join("api.crt")}}],
            "users": [{"name": "local", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        });
        self.write(&format!("{name}.kubeconfig"), &config.to_string())
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.dir().join(name);
        fs::write(&path, text).unwrap();
        path
    }

    /// Runs in [`Self::dir`], as the admin unless the arguments say otherwise.
    pub fn kubectl(&self, args: &[&str]) -> Output {
        let mut command = Command::new(self.kubectl.get_or_init(|| tool("kubectl")));
        command
            .current_dir(self.dir())
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.dir().join("cache"));
        command.args(args).output().unwrap()
    }

    #[track_caller]
    pub fn kubectl_ok(&self, args: &[&str]) -> String {
        let output = self.kubectl(args);
        assert!(output.status.success(), "kubectl {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Applies `manifests/install.yaml`, in enforce mode. No pod can run here, so its webhooks are pointed at loopback.
    pub fn install(&self) {
        let mut objects = shipped_objects();
        for webhook in objects.iter_mut().filter_map(|object| object.get_mut("webhooks")?.as_array_mut()).flatten() {
            let path = webhook["clientConfig"]["service"]["path"].as_str().unwrap();
            webhook["clientConfig"] = json!({"url": format!("https://127.0.0.1:{}{path}", self.webhook_port)});
        }
        let policy = objects.iter_mut().find(|object| object["metadata"]["name"] == "runner-gate-policy").unwrap();
        policy["data"]["policy.yaml"] = json!(shipped_policy());
        self.write("install.json", &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        self.kubectl_ok(&["apply", "--validate=false", "-f", "install.json"]);
    }

    pub fn bind_role(&self, cluster_role: &str, subject: Value) {
        let binding = json!({
            "metadata": {"generateName": "test-"}, "roleRef": {"kind": "ClusterRole", "name": cluster_role},
            "subjects": [subject],
        });
        self.api.send("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding).ok();
    }

    /// Adds a node that the scheduler will use, though nothing runs on it.
    pub fn add_node(&self, node: &Value) {
        let name = self.api.send("POST", "/api/v1/nodes", node).ok()["metadata"]["name"].take();
        // Admission taints a new node as not ready.
        let taints = json!({"spec": {"taints": node["spec"]["taints"]}});
        self.api.send("PATCH", &format!("/api/v1/nodes/{}", name.as_str().unwrap()), &taints).ok();
    }

    /// Adds the account, and its namespace if that is new.
    pub fn add_account(&self, account: &Value) {
        let namespace = account["metadata"]["namespace"].as_str().unwrap();
        let namespace_added = self.api.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": namespace}}));
        let account_added = self.api.send("POST", &format!("/api/v1/namespaces/{namespace}/serviceaccounts"), account);
        for answer in [namespace_added, account_added] {
            assert!(answer.is_ok() || answer.code == 409, "{answer:?}");
        }
    }

    /// Waits until admission uses the configurations as they are stored now, and reaches both routes.
    pub fn wait_for_admission(&self) {
        // The API server applies changes in order, so seeing a marker of ours means it saw the earlier ones.
        static MARKER: AtomicU32 = AtomicU32::new(0);
        let marker = MARKER.fetch_add(1, Ordering::Relaxed).to_string();
        let condition = json!({
            "name": "test-marker", "expression": format!("!has(object.data) || object.data.marker == '{marker}'"),
        });
        for path in [Self::MUTATING, Self::VALIDATING] {
            self.api
                .send(
                    "PATCH",
                    path,
                    &json!({"webhooks": [{"name": "probe.runner-gate.internal", "matchConditions": [condition]}]}),
                )
                .ok();
        }
        let probe = |marker: &str| {
            let probe = json!({
                "metadata": {"name": "marker", "labels": {"runner-gate/probe": "runner-gate"}},
                "data": {"marker": marker},
            });
            self.api.send("POST", "/api/v1/namespaces/runner-gate/configmaps?dryRun=All", &probe).warnings.len()
        };
        eventually("admission to catch up", || probe(&marker) == 2 && probe("another") == 0);
    }

    /// Calls for pods, bindings and workloads, by the API server's own count. It has no series before the first.
    pub fn webhook_calls(&self) -> f64 {
        self.sum_without_probes("apiserver_admission_webhook_admission_duration_seconds_count").unwrap_or(0.0)
    }

    /// Requests that the API server admitted because it got no answer. It has no series before the first.
    pub fn missed_calls(&self) -> f64 {
        self.sum_without_probes("apiserver_admission_webhook_fail_open_count").unwrap_or(0.0) - self.missed_earlier
    }

    /// The outage tests make both metrics rise, which shows that their names are right.
    fn sum_without_probes(&self, name: &str) -> Option<f64> {
        let metrics = self.api.metrics();
        Some(metric(&metrics, name, &["runner-gate"])? - metric(&metrics, name, &["probe.runner-gate"]).unwrap_or(0.0))
    }

    /// The node that the scheduler gives the pod, or `None` once it says that none fits.
    pub fn node_of(&self, namespace: &str, name: &str) -> Option<String> {
        wait_for("the scheduler", || {
            let pod = self.api.get(&format!("/api/v1/namespaces/{namespace}/pods/{name}")).ok();
            match pod["spec"]["nodeName"].as_str() {
                Some(node) => Ok(Some(node.to_owned())),
                None if pod["status"]["conditions"][0]["reason"] == "Unschedulable" => Ok(None),
                None => Err(pod["status"].clone()),
            }
        })
    }

    pub fn events(&self, reason: &str) -> Vec<Value> {
        self.api.list(&format!("/api/v1/events?fieldSelector=reason={reason}"))
    }
}

pub fn shipped_objects() -> Vec<Value> {
    serde_saphyr::from_multiple(&fs::read_to_string(repository().join("manifests/install.yaml")).unwrap()).unwrap()
}

/// The policy in `manifests/install.yaml`, in enforce mode.
pub fn shipped_policy() -> String {
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        let config_map =
            shipped_objects().into_iter().find(|object| object["metadata"]["name"] == "runner-gate-policy").unwrap();
        config_map["data"]["policy.yaml"].as_str().unwrap().replace("mode: audit", "mode: enforce")
    });
    POLICY.clone()
}
