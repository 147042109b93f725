//! A runner manager, as far as it is known.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::config::Config;
use super::executor::Executor;
use crate::engine::pod::stored::StoredPod;
use crate::engine::policy::{ARCH_LABEL, is_namespace};
use crate::engine::rules::users::ACCOUNT_PREFIX;
use crate::engine::text::json::text;

/// What the official chart calls a manager's account, whatever the release's name.
pub(super) const USUAL_ACCOUNT: &str = "*gitlab-runner*";

pub(super) const CONFIG_CHECKSUM: &str = "checksum/configmap";

#[derive(Default)]
pub struct Manager {
    pub name: String,
    pub namespace: String,
    /// A pattern, where only a part of the name is known.
    pub account: String,
    pub is_namespace_guessed: bool,
    pub is_account_guessed: bool,
    /// Whether it is known to have settings that were not read.
    pub is_partly_read: bool,
    /// The selector, affinity and tolerations of the manager's own pod.
    pub placement: Value,
    pub executors: Vec<Executor>,
    /// Each says what was assumed, and what to do about it.
    pub guesses: Vec<String>,
    /// `None` for one that was read from files.
    pub(super) workload: Option<Workload>,
}

/// A manager's Deployment or StatefulSet in a cluster.
pub(super) struct Workload {
    pub desired: u64,
    pub ready: u64,
    pub selector: BTreeMap<String, String>,
    /// The chart restarts a manager when its configuration changes, by this annotation.
    pub config_checksum: Option<String>,
}

impl Manager {
    /// With no namespace given it takes `likely`, as a guess.
    pub(super) fn new(name: &str, namespace: Option<&str>, likely: Option<&str>) -> Self {
        let home = namespace.or(likely).unwrap_or("gitlab-runner");
        let guess = namespace
            .is_none()
            .then(|| format!("Assumed that the manager runs in namespace {home}. Pass --namespace if it does not."));
        Self {
            name: name.into(),
            namespace: home.into(),
            account: "default".into(),
            is_namespace_guessed: guess.is_some(),
            guesses: guess.into_iter().collect(),
            ..Self::default()
        }
    }

    /// `namespace` is for an object that names none.
    pub(super) fn of_object(object: &Value, namespace: Option<&str>) -> Self {
        let own = object["metadata"]["namespace"].as_str().filter(|name| is_namespace(name));
        Self::new(text(&object["metadata"]["name"]), own.or(namespace), None)
    }

    pub(super) fn guess_account(&mut self, account: &str, why: &str) {
        self.account = account.into();
        self.is_account_guessed = true;
        self.guesses.push(format!("Assumed that the manager's account is {account}, {why}. Give its exact name."));
    }

    /// Every pod in a namespace can use `default`, so only a file that names it makes it the manager's account.
    pub(super) fn guess_account_instead_of_default(&mut self, account: &str) {
        self.guess_account(account, "since none is set and any pod can use default");
    }

    /// `note` says what could not be read, and what to do.
    pub(super) fn not_read(&mut self, note: String) {
        self.is_partly_read = true;
        self.guesses.push(note);
    }

    pub(super) fn add(&mut self, config: Config) {
        self.executors.extend(config.executors);
        self.guesses.extend(config.guesses);
    }

    /// `pod` is the spec of the manager's own pod, or the chart's values, which have the same keys.
    pub(super) fn runs_on(&mut self, pod: &Value) {
        let selector = &pod["nodeSelector"];
        self.placement =
            json!({"nodeSelector": selector, "affinity": pod["affinity"], "tolerations": pod["tolerations"]});
        for executor in &mut self.executors {
            executor.managers_arch = selector[ARCH_LABEL].as_str().map(str::to_owned);
        }
    }

    /// Takes the account from a service account's user name, where the manager's files left it open.
    pub fn confirm_as(&mut self, user: &str) {
        let account = user.strip_prefix(&format!("{ACCOUNT_PREFIX}{}:", self.namespace));
        if let Some(account) = account.filter(|_| self.is_account_guessed || self.account.contains('*')) {
            self.account = account.into();
            self.is_account_guessed = false;
        }
    }

    /// Takes the wildcards out of a guessed account, which would otherwise trust this job account as a manager.
    pub fn narrow_account(&mut self, job_account: &str) {
        let guess = format!("Assumed that the manager's account is {},", self.account);
        self.guesses.retain(|note| !note.starts_with(&guess));
        self.account = self.account.replace('*', "");
        self.guesses.push(format!(
            "Assumed that the manager's account is {}: a wildcard would also trust the jobs' {job_account}. Give the release's name.",
            self.account
        ));
    }

    /// The end of a sentence that starts with the manager.
    pub fn why_not_ready(&self) -> Option<String> {
        match self.workload.as_ref()? {
            Workload { desired: 0, .. } => Some("is scaled to 0 replicas".into()),
            Workload { ready: 0, desired, .. } => Some(format!("has 0 of {desired} replicas ready")),
            _ => None,
        }
    }

    pub(super) fn has_pod(&self, stored: &StoredPod<'_>) -> bool {
        let selector = self.workload.as_ref().map(|workload| &workload.selector).filter(|it| !it.is_empty());
        *stored.metadata.namespace == self.namespace
            && selector.is_some_and(|it| it.iter().all(|(key, value)| stored.pod().label(key) == Some(value)))
    }

    pub(super) fn has_config_of(&self, stored: &StoredPod<'_>) -> bool {
        let checksum = self.workload.as_ref().and_then(|workload| workload.config_checksum.as_deref());
        checksum.is_some() && stored.pod().annotation(CONFIG_CHECKSUM) == checksum
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.account)
    }

    /// The namespace of the executor's pause pods, and of its jobs unless each gets its own.
    pub fn namespace_of<'a>(&'a self, executor: &'a Executor) -> &'a str {
        executor.namespace.as_deref().unwrap_or(&self.namespace)
    }

    pub fn next_job_namespace<'a>(&'a self, executor: &'a Executor) -> &'a str {
        if executor.has_namespace_per_job() { "ci-job-0" } else { self.namespace_of(executor) }
    }
}
