//! The policy: its file format, checked once into values that can only yield valid pods.

mod check;
mod error;
mod file;
mod overlap;
mod syntax;

use serde::Serialize;

pub use error::PolicyError;
pub use syntax::{Effect, Label, Pattern, Taint, is_account_name, is_namespace};

/// A ConfigMap holds no more than this.
pub const MAX_BYTES: usize = 1 << 20;
/// The policy that the manifests ship.
pub const DEFAULT: &str = include_str!("default.yaml");
pub const ARCHITECTURES: [&str; 6] = ["amd64", "arm", "arm64", "ppc64le", "riscv64", "s390x"];
pub const ARCH_LABEL: &str = "kubernetes.io/arch";
/// Still set by the kubelet, and still found in runners' selectors.
pub const BETA_ARCH_LABEL: &str = "beta.kubernetes.io/arch";

#[derive(Debug)]
pub struct Policy {
    pub pools: Vec<Pool>,
    pub exempt: Exempt,
    pub backstop: bool,
}

#[derive(Debug)]
pub struct Pool {
    /// Its position in [`Policy::pools`].
    pub index: usize,
    pub name: String,
    pub mode: Mode,
    pub runners: Vec<Runner>,
    pub taints: Vec<Taint>,
    pub label: Option<Label>,
    pub placement: Placement,
    pub jobs: Jobs,
}

#[derive(Debug)]
pub struct Runner {
    pub namespace: Pattern,
    pub service_account: Pattern,
    /// `None` means the manager's own namespace.
    pub job_namespaces: Option<Vec<Pattern>>,
    /// Empty means GitLab's markers. A `None` value matches any.
    pub pod_labels: Vec<(String, Option<String>)>,
}

#[derive(Debug, Default)]
pub struct Jobs {
    pub arch: Option<&'static str>,
    pub service_account: Option<String>,
    pub node_selector: Vec<Label>,
    pub tolerations: Vec<Taint>,
    pub projects: Vec<Project>,
}

#[derive(Debug)]
pub struct Project {
    /// In decimal, as a pod's name spells it.
    pub id: String,
    pub service_account: String,
}

#[derive(Debug)]
pub struct Exempt {
    pub namespaces: Vec<Pattern>,
    pub users: Vec<Pattern>,
    pub groups: Vec<Pattern>,
    pub daemon_set_namespaces: Vec<Pattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Audit,
    Warn,
    Enforce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Allow,
    Prefer,
    Require,
}

impl Policy {
    /// Reads a policy file. `source` names it in errors; `own_namespace` is where runner-gate runs.
    pub fn parse(bytes: &[u8], source: &str, own_namespace: &str) -> Result<Self, PolicyError> {
        let mut policy = file::read(bytes).and_then(check::policy).map_err(|problem| problem.in_file(source))?;
        policy.exempt.namespaces.extend(["kube-system", own_namespace].map(Pattern::new));
        Ok(policy)
    }

    /// The JSON Schema of the file, for editors.
    pub fn schema() -> schemars::Schema {
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<file::Policy>()
    }
}

impl Pool {
    pub fn has_nodes(&self) -> bool {
        self.label.is_some() || !self.taints.is_empty()
    }

    /// Whether the pool has this taint, whatever the effect.
    pub fn reserves_taint(&self, taint: &Taint) -> bool {
        self.taints.iter().any(|own| own.key == taint.key && own.value == taint.value)
    }

    pub fn runs_jobs_in(&self, namespace: &str) -> bool {
        self.runners.iter().any(|runner| runner.runs_jobs_in(namespace))
    }

    /// The node selector entries that its jobs get, the architecture aside.
    pub fn selectors(&self) -> impl Iterator<Item = &Label> {
        let required = self.label.iter().filter(|_| self.placement == Placement::Require);
        required.chain(&self.jobs.node_selector)
    }
}

impl Runner {
    pub fn is_account(&self, namespace: &str, name: &str) -> bool {
        self.namespace.matches(namespace) && self.service_account.matches(name)
    }

    /// Whether this account may create job pods in `job_namespace`.
    pub fn trusts(&self, namespace: &str, name: &str, job_namespace: &str) -> bool {
        let listed = |patterns: &[Pattern]| Pattern::any_matches(patterns, job_namespace);
        self.job_namespaces.as_deref().map_or(namespace == job_namespace, listed) && self.is_account(namespace, name)
    }

    pub fn is_gitlab(&self) -> bool {
        self.pod_labels.is_empty()
    }

    /// Every namespace in which some manager of this entry may run jobs.
    pub fn job_namespace_patterns(&self) -> &[Pattern] {
        self.job_namespaces.as_deref().unwrap_or(std::slice::from_ref(&self.namespace))
    }

    pub fn runs_jobs_in(&self, namespace: &str) -> bool {
        Pattern::any_matches(self.job_namespace_patterns(), namespace)
    }
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Audit => "audit",
            Self::Warn => "warn",
            Self::Enforce => "enforce",
        }
    }
}
