//! The checked policy.

use jiff::civil::Date;
use serde::Serialize;
use strum::{AsRefStr, IntoStaticStr, VariantArray};

use super::syntax::{Label, Pattern, Taint};
use crate::engine::text::{OneLine, count};

pub const ARCHITECTURES: [&str; 6] = ["amd64", "arm", "arm64", "ppc64le", "riscv64", "s390x"];
pub const OS_LABEL: &str = "kubernetes.io/os";
pub const ARCH_LABEL: &str = "kubernetes.io/arch";
/// The kubelet still sets the second, and runners' selectors still use it.
pub const ARCH_LABELS: [&str; 2] = [ARCH_LABEL, "beta.kubernetes.io/arch"];
pub const OS_LABELS: [&str; 2] = [OS_LABEL, "beta.kubernetes.io/os"];

#[derive(Clone, Debug)]
pub struct Policy {
    pub pools: Vec<Pool>,
    pub exempt: Exempt,
    pub exceptions: Vec<Exception>,
    pub backstop: Backstop,
    pub injects_natively: bool,
}

/// What the API server goes on rejecting without the webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backstop {
    Off,
    /// Jobs that break an account rule, or leave their pools.
    Jobs,
    /// Also other pods that aim at a pool.
    All,
}

#[derive(Clone, Debug)]
pub struct Pool {
    /// The pool's position in [`Policy::pools`].
    pub index: usize,
    pub name: String,
    pub mode: Mode,
    /// The mode of `jobs.projects` and `jobs.allowedAccounts`. It differs only while rejections are suspended.
    pub account_mode: Mode,
    pub runners: Vec<Runner>,
    pub taints: Vec<Taint>,
    pub label: Option<Label>,
    pub placement: Placement,
    pub confine: Confine,
    pub jobs: Jobs,
}

#[derive(Clone, Debug)]
pub struct Runner {
    /// `None` for a manager that is no service account.
    pub namespace: Option<Pattern>,
    /// The service account's name, or else the user's.
    pub name: Pattern,
    /// `None` means the manager's own namespace.
    pub job_namespaces: Option<Vec<Pattern>>,
    /// The labels that make a pod a job. With none, GitLab's own markers do.
    pub pod_labels: Vec<(String, Pattern)>,
}

#[derive(Clone, Debug, Default)]
pub struct Jobs {
    pub arch: Option<&'static str>,
    pub service_account: Option<String>,
    pub node_selector: Vec<Label>,
    pub tolerations: Vec<Taint>,
    pub projects: Vec<Project>,
    pub allowed_accounts: Option<Vec<Pattern>>,
    pub labels: Vec<Label>,
    pub annotations: Vec<Label>,
}

#[derive(Clone, Debug)]
pub struct Project {
    /// The project's id in decimal, as a pod's name spells it.
    pub id: String,
    pub service_account: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exception {
    pub namespace: Option<Pattern>,
    pub requester: Option<Pattern>,
    pub service_account: Option<Pattern>,
    pub pod_labels: Vec<(String, Pattern)>,
    /// The indexes of the pools that it covers. `None` means all.
    pub pools: Option<Vec<usize>>,
    pub reason: String,
    pub expires: Option<Date>,
    /// [`Policy::on_day`] sets this.
    pub has_expired: bool,
}

#[derive(Clone, Debug)]
pub struct Exempt {
    /// The namespaces whose pods are never sent to the webhook. Each is among `namespaces` too.
    /// `None` where the policy came without the chart's values, which say so.
    pub excluded: Option<Vec<String>>,
    pub namespaces: Vec<Pattern>,
    pub users: Vec<Pattern>,
    pub groups: Vec<Pattern>,
    pub daemon_set_namespaces: Vec<Pattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, AsRefStr, IntoStaticStr, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    Audit,
    Warn,
    Enforce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Placement {
    Allow,
    Prefer,
    Require,
    Manual,
}

/// Which of a pool's jobs must stay on its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Confine {
    None,
    Privileged,
    All,
}

impl Policy {
    pub fn excluding(mut self, namespaces: impl IntoIterator<Item = String>) -> Self {
        let excluded = self.exempt.excluded.get_or_insert_default();
        for namespace in namespaces {
            self.exempt.namespaces.push(Pattern::new(&namespace));
            excluded.push(namespace);
        }
        self
    }

    /// Puts every pool in this mode.
    pub fn in_mode(mut self, mode: Mode) -> Self {
        for pool in &mut self.pools {
            pool.mode = mode;
            pool.account_mode = mode;
        }
        self
    }

    /// Stops rejecting, steering and confining, and keeps the account rules.
    pub fn without_rejections(mut self) -> Self {
        self.pools.iter_mut().for_each(|pool| pool.mode = pool.mode.min(Mode::Warn));
        self
    }

    pub fn on_day(mut self, today: Date) -> Self {
        self.exceptions.iter_mut().for_each(|each| each.has_expired = each.expires.is_some_and(|last| last < today));
        self
    }

    /// Warns of each exception that has ended, or will within two weeks.
    pub fn expiries(&self, today: Date) -> impl Iterator<Item = String> {
        self.exceptions.iter().filter_map(move |exception| {
            let last = exception.expires.filter(|last| (*last - today).get_days() <= 14)?;
            let ends = if last < today { "ended on" } else { "ends after" };
            Some(format!("the exception \"{}\" {ends} {last}", OneLine(&exception.reason)))
        })
    }

    /// Warns of each pool whose architecture GitLab's stock helper image would override.
    pub fn needs_other_helpers(&self) -> impl Iterator<Item = String> {
        self.pools.iter().filter_map(|pool| {
            let is_gitlabs = pool.runners.iter().any(|runner| runner.pod_labels.is_empty());
            let arch = pool.jobs.arch.filter(|arch| is_gitlabs && *arch != "amd64")?;
            Some(format!(
                "pool \"{}\" has jobs.arch {arch}, but a job follows its helper image, which is x86_64 unless the \
                 runner's helper_image or node_selector says otherwise",
                pool.name
            ))
        })
    }

    /// "2 pools: ci (enforce), gpu (audit)".
    pub fn summary(&self) -> String {
        let pools: Vec<String> =
            self.pools.iter().map(|pool| format!("{} ({})", pool.name, pool.mode.as_ref())).collect();
        format!("{}: {}", count(pools.len(), "pool"), pools.join(", "))
    }
}

impl Pool {
    pub fn has_nodes(&self) -> bool {
        self.label.is_some() || !self.taints.is_empty()
    }

    pub fn confines(&self) -> bool {
        self.confine != Confine::None
    }

    pub fn shares_nodes_with(&self, other: &Self) -> bool {
        (self.label.is_some() && self.label == other.label) || self.taints.iter().any(|it| other.taints.contains(it))
    }

    pub fn runs_jobs_in(&self, namespace: &str) -> bool {
        self.runners.iter().any(|runner| runner.runs_jobs_in(namespace))
    }

    /// Whether it limits where its jobs run, or as whom.
    pub fn has_limits(&self) -> bool {
        self.confines() || self.jobs.allowed_accounts.is_some() || !self.jobs.projects.is_empty()
    }

    /// Whether its jobs may be given the other pool's label or one of its taints.
    pub fn may_give_marks_of(&self, other: &Self) -> bool {
        let gives_platform = |label: &Label| self.jobs.arch.is_some() && [ARCH_LABEL, OS_LABEL].contains(&&*label.key);
        let gives_label = |label: &Label| {
            self.label.iter().chain(&self.jobs.node_selector).any(|own| own == label) || gives_platform(label)
        };
        let gives_taint = |taint: &Taint| {
            self.taints
                .iter()
                .chain(&self.jobs.tolerations)
                .any(|own| own.key == taint.key && (own.value == taint.value || own.is_for_any_value()))
        };
        other.label.iter().any(gives_label) || other.taints.iter().any(gives_taint)
    }

    /// The tolerations that its jobs get.
    pub fn tolerations(&self) -> impl Iterator<Item = &Taint> {
        let dedicating = self.taints.iter().filter(|_| self.placement != Placement::Manual);
        dedicating.chain(&self.jobs.tolerations)
    }

    /// The node selector entries that its jobs get, the architecture aside.
    pub fn selectors(&self) -> impl Iterator<Item = &Label> {
        let required = self.label.iter().filter(|_| self.placement == Placement::Require);
        required.chain(&self.jobs.node_selector)
    }
}

impl Exempt {
    pub fn is_excluded(&self, namespace: &str) -> bool {
        self.excluded.iter().flatten().any(|name| name == namespace)
    }
}

impl Exception {
    pub fn covers(&self, pool: &Pool) -> bool {
        self.pools.as_ref().is_none_or(|pools| pools.contains(&pool.index))
    }
}

impl Runner {
    pub fn is_account(&self, namespace: &str, name: &str) -> bool {
        self.namespace.as_ref().is_some_and(|own| own.matches(namespace)) && self.name.matches(name)
    }

    /// Whether this account may create job pods in `job_namespace`.
    pub fn trusts(&self, namespace: &str, name: &str, job_namespace: &str) -> bool {
        let listed = |patterns: &[Pattern]| Pattern::any_matches(patterns, job_namespace);
        self.job_namespaces.as_deref().map_or(namespace == job_namespace, listed) && self.is_account(namespace, name)
    }

    /// The pattern of the user names that it stands for.
    pub fn user(&self) -> String {
        let name = self.name.as_str();
        self.namespace
            .as_ref()
            .map_or(name.to_owned(), |home| format!("system:serviceaccount:{}:{name}", home.as_str()))
    }

    /// Every namespace in which some manager of this entry may run jobs.
    pub fn job_namespace_patterns(&self) -> &[Pattern] {
        self.job_namespaces.as_deref().unwrap_or(self.namespace.as_slice())
    }

    pub fn runs_jobs_in(&self, namespace: &str) -> bool {
        Pattern::any_matches(self.job_namespace_patterns(), namespace)
    }
}
